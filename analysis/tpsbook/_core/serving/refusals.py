"""What cannot be estimated, or would not start. The engines' checks are those of vLLM 0.36."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

from tpsbook._core import physics
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.formats import number_format
from tpsbook._core.serving.setup import ENGINES, Setup
from tpsbook._errors import InputError, choose, unknown

_CACHES = ["auto", "bf16", "fp16", "f16", "fp8", "fp8_e4m3", "fp8_e5m2", "int8", "nvfp4"]
# The first of NVIDIA's generations that has the kernels for each.
_SINCE = {
    "vllm": "volta",
    "sglang": "turing-gtx",
    "trtllm": "ampere",
    "sparse attention": "hopper",
    "a cache in fp8": "ampere",
    "a cache in nvfp4": "blackwell",
}
_LACKS = {"sglang": ["int8"], "trtllm": ["int8", "fp8_e5m2"]}
_MOST_DRAFTED = 32  # chosen: far more than any chain of guesses survives


def estimable(row: Mapping[str, Any], catalog: Catalog) -> Setup:
    """The row's replica, if it is one that can be estimated."""
    if not row.keys() >= {"model", "gpu"}:
        raise InputError("An estimate needs a model and a gpu.")
    setup = Setup.of(row, catalog).with_techniques(row)
    model = setup.model if setup.model.name else catalog.known_model(row["model"])
    device = setup.device if setup.device.name else catalog.known_device(row["gpu"])
    stored = number_format(setup.precision)
    if setup.engine is None:
        raise unknown("engine", row["engine"], ENGINES)
    is_a_gpu = device.vendor in ("nvidia", "amd", None) and device.kind != "cpu"
    if not is_a_gpu or stored.family in ("gguf", "mlx"):
        raise InputError(f"For {stored.label} on {device.name}, use edge.estimate.")
    if not all([model.params_b, device.memory_gb, device.bandwidth_gb_per_s, device.bf16_tflops]):
        raise InputError(
            f"An estimate needs params_b of {model.name}, and memory_gb, bandwidth_gb_per_s and "
            f"bf16_tflops of {device.name}. A catalog file adds them."
        )
    if setup.speculative_tokens > _MOST_DRAFTED:
        raise InputError(f"speculative_tokens must be at most {_MOST_DRAFTED}.")
    cache = choose("kv_precision", (setup.kv_precision or "auto").lower(), _CACHES)
    setup = replace(setup, precision=stored.name, kv_precision=cache)
    if reason := _lacks_kernels(setup) or does_not_split(setup):
        raise InputError(reason)
    return replace(setup, model=physics.with_typical_shape(model))


def does_not_split(setup: Setup) -> str | None:
    """Why the model cannot be laid out over that many GPUs, if it cannot."""
    model, gpus = setup.model, int(setup.gpus)
    if setup.layout == "dp-ep":
        if not model.active_params_b:
            return f"The layout dp-ep is for mixtures of experts, and {model.name} is dense."
        sizes = {"experts": model.experts}
    else:
        copied = model.latent or gpus % (model.kv_heads or 1) == 0
        sizes = {
            "heads": model.heads,
            "heads of keys and values": None if copied else model.kv_heads,
            "rows of padded vocabulary": 64 * ceil((model.vocabulary or 0) / 64),
            "feed-forward units": model.expert_feed_forward or model.feed_forward,
        }
    for name, size in sizes.items():
        if (size or 0) % gpus:
            return f"{model.name}'s {size:,} {name} do not split over {gpus} GPUs."
    return f"{gpus} GPUs do not split over {setup.nodes} nodes." if gpus % setup.nodes else None


def _lacks_kernels(setup: Setup) -> str | None:
    device, stored = setup.device, number_format(setup.precision)
    if stored.name == "nf4":
        return "NF4 is for tuning, and the engines have no fast kernels for it. Serve w4a16."
    if device.vendor == "amd" and setup.engine == "trtllm":
        return f"trtllm cannot run on {device.name}."
    if physics.support(device, stored.name) == "no":
        return f"{setup.engine} cannot run {stored.label} on {device.name}."
    if setup.kv_precision in _LACKS.get(str(setup.engine), []):
        return f"{setup.engine} has no cache in {setup.kv_precision}."
    needs = [setup.engine, f"a cache in {str(setup.kv_precision).split('_')[0]}"]
    if setup.model.index_bytes:
        needs.append("sparse attention")
    for need in needs:
        if need in _SINCE and physics.is_before(device, _SINCE[need]):
            what = setup.model.name if need == setup.engine else need
            return f"{setup.engine} cannot run {what} on {device.name}, which is too old."
    return None
