"""Print the speed figures: `uv run python tests/benchmarks`, or add the names of some parts."""

import importlib
import sys

print("| What | Measured | Target |\n|---|---|---|")
for name in sys.argv[1:] or ["commands", "browser", "simulator", "readers"]:
    for row in importlib.import_module(name).measure():
        print(f"| {' | '.join(row)} |", flush=True)
