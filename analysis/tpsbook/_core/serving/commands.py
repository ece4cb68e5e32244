"""The commands that would put a plan to the test."""

import shlex
from collections.abc import Mapping
from math import ceil, inf
from typing import Any

from tpsbook._core.catalog.entries import Model
from tpsbook._core.serving.traffic import Traffic
from tpsbook._core.values import stated

_FLAGS = {
    "gpus": "--tensor-parallel-size",
    "max_sequences": "--max-num-seqs",
    "token_budget": "--max-num-batched-tokens",
}
_SECONDS, _FEWEST_REQUESTS, _REQUESTS_PER_USER = 120, 500, 10


def commands(choice: Mapping[str, Any], traffic: Traffic, model: Model) -> str:
    """Shell lines that serve a row of `rank` with vLLM and load it as one replica of its fleet.

    `$MODEL` is the checkpoint. vLLM makes FP8 of one that was released in 16 bits; for
    any other format the checkpoint must be quantized already.
    """
    given = stated(choice)
    serve = [f"{flag} {given[name]:.0f}" for name, flag in _FLAGS.items() if name in given]
    longest = min(ceil(1.05 * traffic.longest), model.context_window or inf)  # tokenizers differ
    serve.append(f"--max-model-len {longest}")
    if given["precision"] in ("fp8", "w8a8-fp8") and not model.released_precision:
        serve.append("--quantization fp8")
    if str(given.get("kv_precision")).startswith("fp8"):
        serve.append("--kv-cache-dtype fp8")

    level, cached = given["level"], round(traffic.prefix_share * traffic.input_tokens)
    if traffic.load == "concurrency":
        users = ceil(level)
        load = f"--max-concurrency {users} --num-prompts {_REQUESTS_PER_USER * users}"
    else:
        requests = max(_FEWEST_REQUESTS, round(_SECONDS * level))
        load = f"--request-rate {level:.3g} --num-prompts {requests}"
    bench = [
        f"--dataset-name random --random-range-ratio {min(traffic.length_spread, 0.99):g}",
        f"--random-input-len {max(1, traffic.input_tokens - cached):.0f}",
        f"--random-output-len {traffic.output_tokens:.0f} --ignore-eos",
        *[f"--random-prefix-len {cached}"] * bool(cached),
        load,
        "--percentile-metrics ttft,tpot,itl,e2el --metric-percentiles 50,95,99",
        "--save-result --result-filename confirm.json",
    ]
    lines = ['vllm serve "$MODEL"', *serve], ['vllm bench serve --model "$MODEL"', *bench]
    return "\n\n".join(" \\\n  ".join(each) for each in lines)


def labelled_result(choice: Mapping[str, Any], traffic: Traffic) -> str:
    """That benchmark's file as `--data` takes it, with what the file itself leaves out."""
    names = ["model", "gpu", "precision", "kv_precision", *_FLAGS]
    given = {name: value for name, value in stated(choice).items() if name in names}
    given |= {"prefix_share": traffic.prefix_share} if traffic.prefix_share else {}
    return shlex.quote(",".join(["confirm.json", *(f"{k}={v}" for k, v in given.items())]))
