"""Describes all that a program can rely on. Run it on a release to record that release:

PYTHONPATH=RELEASE/analysis python tests/release/surface.py tests/release/COMMIT
"""

import ast
import dataclasses
import importlib
import inspect
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pandas as pd
import typer.main

import tpsbook
from tpsbook import _cli, _display, _readers, catalog, tables
from tpsbook._core import parameters
from tpsbook._publishing import notebooks

MODULES = ["catalog", "charts", "datasets", "edge", "finetune", "fmt", "page", "quantization"]
MODULES += ["serving", "tables"]

# A program written against the releases, the first one first. Each frame that it makes is pinned.
PROGRAM = """
lora, h100 = tpsbook.load("lora-finetuning"), tpsbook.load("h100-serving")
pi, jetson = tpsbook.load("pi5-llamacpp"), tpsbook.load("jetson-flashhead")
nvl = tpsbook.load("h100-quantization")
few, chat = lora.query("model == 'llama-7b'"), h100.query("input_tokens < 1500")
tuned, served, small = finetune.fit(few), serving.fit(chat), edge.fit(pi)
planned = serving.plan(served, input_tokens=900, output_tokens=90, users=99, ttft_p99_ms=2000)
rated, found = edge.rates(pi), quantization.across({"h100": h100, "pi": pi})
lora; h100; pi; jetson; nvl; planned; rated; found
tpsbook.audit(h100)
catalog.reference("devices"); catalog.reference("models"); catalog.reference("formats")
catalog.reference("quality"); catalog.reference("slo-presets")
datasets.published("h100-serving"); datasets.peers("serving")
finetune.batch_gain(few); finetune.break_even(few); finetune.efficient_load(few); finetune.grid(few)
finetune.length_cost(few); finetune.memory_frontier(few); finetune.metrics(few)
finetune.select(few, "lora"); finetune.strong_scaling(few); finetune.weak_scaling(few)
finetune.cross_validate(few, "gpus"); finetune.job_cost(few, 1e8, 2.0)
finetune.plan(tuned, "llama-7b", dataset_tokens=1e8, seq_len=1024)
finetune.best_batches(tuned, ["llama-7b"], [1024])
tuned.coefficients; tuned.errors; tuned.predict(few.head(2))
serving.capacity(chat, ttft_p99_ms=500); serving.verdicts(chat, ttft_p99_ms=500)
serving.curves(chat); serving.with_costs(chat, 2.0); serving.with_levels(chat)
serving.with_workloads(chat); serving.cross_validate(chat)
serving.planned_curves(served, planned, "concurrency")
served.coefficients; served.errors; served.predict(chat.head(2))
serving.simulate(serving.Engine(serving.Costs(5.0)), serving.Load(100, 10, 8, 2))
edge.baseline(pi); edge.benchmarks(rated); edge.savings(edge.rates(jetson)); edge.with_sizes(pi)
edge.cross_validate(pi.head(30)); edge.plan(small, pi); edge.response_time(rated, 512, 128)
small.coefficients; small.errors; small.predict(pi.head(2))
edge.from_datasheets().predict(pi.head(2))
quantization.best(found); quantization.by_load(found); quantization.formats()
quantization.capacities(h100, ttft_p99_ms=500); quantization.pairs(h100)
quantization.summary(quantization.pairs(h100)); quantization.unmatched(pi)
quantization.nearest(quantization.by_load(found), found.hardware.iloc[0])

ask = {"model": "Qwen3-8B", "gpu": "H100", "input_tokens": 500, "output_tokens": 50}
job = {"model": "Qwen3-8B", "gpu": "L4", "seq_len": 2048, "global_batch": 64}
laptop = {"model": "Qwen3-8B", "device": "Apple M4 Pro 24GB", "precision": "q4_k_m"}
traffic, trace = serving.Traffic(500, 50), serving.read_trace("azure-code")
replicas = serving.candidates("Qwen3-8B", ["H100"], traffic, gpus=[1], engine="vllm")
held, installed = serving.goodput(replicas, traffic, {"tpot_p99_ms": 50}), serving.typical(ask)
replicas; held; trace; serving.rank(held, 20, {"H100 SXM": 2})
serving.load_curve(held, traffic, [1])
serving.estimate(pd.DataFrame([ask | {"concurrency": 4}])); installed.at(**ask, request_rate=1)
serving.replay(replicas[["model", "gpu"]], trace.head(50)); serving.at_rate(trace, 1)
serving.busiest(trace, 9); serving.efficiencies(); serving.estimate_errors(); serving.pooled_runs()
serving.held_out_estimates(); serving.identified(chat, {}); serving.select(chat)
serving.with_fleet(serving.capacity(chat, ttft_p99_ms=500), "concurrency", 100, 2.0)
finetune.estimate(pd.DataFrame([job])); finetune.remedies(job); finetune.verdicts(few)
finetune.rank("Qwen3-8B", "H100", dataset_tokens=1e8, seq_len=512); finetune.pooled_runs()
edge.estimate(pd.DataFrame([laptop])); quantization.options("Qwen3-8B", "RTX 4090")
quantization.quality(); tables.with_settings(pi, "edge"); tables.keys(h100, "serving")
datasets.evidence("smollm2-quality"); datasets.pooled("edge-held-out")
datasets.pooled("edge-widths")
datasets.pooled("finetune-effects"); datasets.pooled("finetune-held-out")
datasets.pooled("serving-efficiencies"); datasets.pooled("serving-held-out")
datasets.pooled("serving-intervals"); datasets.pooled("serving-scores")
"""


def run_program():
    """The program's variables, and the columns of each frame that it makes."""
    names = {name: importlib.import_module(f"tpsbook.{name}") for name in MODULES}
    names, columns = names | {"tpsbook": tpsbook, "pd": pd}, {}
    for statement in ast.parse(PROGRAM).body:
        code = ast.unparse(statement)
        if isinstance(statement, ast.Expr):
            columns[code] = list(eval(code, names))
        else:
            exec(code, names)
    return names, columns


def spelt(value):
    return re.sub(r" at 0x\w+", "", repr(value))


def arguments(function):
    found = inspect.signature(function).parameters.values()
    return [
        [each.name, each.kind.name, None if each.default is each.empty else spelt(each.default)]
        for each in found
        if not each.name.startswith("_")
    ]


def members(value):
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else []
    names = {*dir(value), *(each.name for each in fields)}
    return sorted(name for name in names if not name.startswith("_"))


def is_ours(value):
    made = callable(value) and getattr(value, "__module__", "").startswith("tpsbook")
    return made and not (inspect.isclass(value) and issubclass(value, Exception))


def public_names(variables, released=()):
    """Each public name, with its arguments if it can be called."""
    found = {f"tpsbook.{name}": getattr(tpsbook, name) for name in tpsbook.__all__}
    for name in MODULES:
        module = variables[name]
        own = [
            each
            for each, value in vars(module).items()
            if not each.startswith("_")
            and (each.isupper() or getattr(value, "__module__", "") == module.__name__)
        ]
        # A released helper that has left `__all__` is still there for the programs that use it.
        kept = [each for each in vars(module) if f"{name}.{each}" in released]
        listed = [*getattr(module, "__all__", own), *kept]
        found |= {f"{name}.{each}": getattr(module, each) for each in listed}
    holders = {name: value for name, value in found.items() if inspect.isclass(value)}
    holders |= {f"a fit ({name})": variables[name] for name in ("tuned", "served", "small")}
    holders["an installation"] = variables["installed"]
    for name, holder in holders.items():
        inherited = {*dir(ValueError), *dir(tuple), *dir(float), *dir(str), *dir(list), *dir(int)}
        for each in set(members(holder)) - inherited:
            found[f"{name}.{each}"] = getattr(holder, each, None)

    return {name: arguments(each) if is_ours(each) else [] for name, each in sorted(found.items())}


def commands():
    found = typer.main.get_command(_cli.app).commands.items()
    return {
        name: [flag for each in command.params for flag in each.opts] for name, command in found
    }


def declared_parameters():
    return {
        chapter: {name: each.expected for name, each in parameters.declared(source).items()}
        for chapter, source in parameters.chapters().items()
    }


def result_keys(results):
    keys = {
        name: sorted({k for row in rows for k in row}) for name, rows in results["tables"].items()
    }
    return keys | {"(file)": list(results), "(headline)": list(results["headline"])}


def _results(chapter):
    with tempfile.TemporaryDirectory() as folder, _display.captured():
        os.environ[_display.RESULTS_VARIABLE] = folder
        notebooks.run_here(parameters.source_of(chapter).read_text("utf-8"), {})
        return json.loads(Path(folder, "results.json").read_bytes())


def record(folder):
    variables, columns = run_program()
    results = {chapter: _results(chapter) for chapter in parameters.chapters()}
    known = catalog.load()
    surface = {
        "names": public_names(variables),
        "commands": commands(),
        "parameters": declared_parameters(),
        "frames": columns,
        "tables": {name: [each.name for each in found] for name, found in tables.COLUMNS.items()},
        "results": {chapter: result_keys(each) for chapter, each in results.items()},
        "catalog": {
            "device": [each.name for each in known.devices],
            "model": [each.name for each in known.models],
        },
    }
    lines = (
        f" {json.dumps(part)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
        + "\n }"
        for part, found in surface.items()
    )
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stored = {chapter: each["parameters"] for chapter, each in results.items()}
    (folder / "parameters.json").write_text(json.dumps(stored, indent=1) + "\n")
    for name in ("lora", "h100", "nvl", "pi", "jetson"):
        runs: pd.DataFrame = variables[name]
        (folder / f"{name}.csv").write_text(_readers.to_csv(runs.iloc[:: len(runs) // 6]))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
