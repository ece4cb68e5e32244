"""One replica's model, hardware and settings, and what its datasheets say of its costs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tpsbook._core import physics
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.entries import Device, Model
from tpsbook._core.catalog.formats import format_in, number_format
from tpsbook._core.serving.scheduler import Costs, Engine
from tpsbook._core.values import stated
from tpsbook._errors import InputError, unknown

ENGINES = {"vllm": "vllm", "sglang": "sglang", "trtllm": "trt|tensorrt"}
LIMITS = ["max_sequences", "token_budget", "kv_capacity_tokens"]
MEMORY_SHARE = 0.92  # vLLM's default gpu_memory_utilization
_CACHES = ["auto", "bf16", "fp16", "f16", "fp8", "fp8_e4m3", "fp8_e5m2", "int8", "nvfp4"]


@dataclass(frozen=True)
class Datasheet:
    """A system's costs at its hardware's peak, and its KV capacity. NaN where facts are missing."""

    step_ms: float
    context_token_ms: float
    token_ms: float
    attention_pair_ms: float
    kv_capacity_tokens: float
    bytes_per_ms: float
    memory_ms: float  # to read all of the memory once
    gpus: float
    mixture: bool | None
    expert_token_ms: float = 0.0  # the part of `token_ms` that is spent in routed experts


@dataclass(frozen=True)
class Setup:
    """One replica's model, hardware and settings. What the catalog lacks has no facts."""

    model: Model
    device: Device
    gpus: float
    precision: str
    kv_precision: str | None
    engine: str | None
    max_sequences: float | None
    token_budget: int | None
    kv_capacity_tokens: float | None

    @classmethod
    def of(cls, system: Mapping[Any, Any] | Any, catalog: Catalog) -> "Setup":
        """From a row of the serving table. Unless stated, vLLM runs the checkpoint's own format."""
        given = stated(system)
        model = catalog.model(given.get("model")) or Model("")
        named = format_in(str(given.get("model")).rsplit("/")[-1])
        own = model.precision or model.released_precision or "bf16"
        engine = re.sub(r"^dynamo.", "", given.get("engine", "vllm").strip().lower())
        return cls(
            model,
            catalog.device(given.get("gpu")) or Device(""),
            float(given.get("gpus", 1)),
            given.get("precision") or named or own,
            given.get("kv_precision"),
            next((name for name, start in ENGINES.items() if re.match(start, engine)), None),
            *(given.get(name) for name in LIMITS),
        )

    def scheduler(self) -> Engine:
        """An engine with the stated limits, or else its server's defaults, and no real costs.

        They are from vLLM's arg_utils.py, SGLang's server_args.py (which limits sequences only by
        the cache) and TensorRT-LLM's guide to its scheduler.
        """
        gib, budget, seats = self.device.memory_gb or 80, 8192, np.inf
        if self.engine == "vllm" and self.device.memory_gb:
            large = gib >= 70 and self.device.family != "ampere"
            budget, seats = (16384 if gib >= 160 else 8192, 1024) if large else (2048, 256)
        elif self.engine == "sglang":
            budget = 2048 * 2 ** sum(gib >= size for size in (35, 60, 160))
        elif self.engine == "trtllm":
            seats = 2048
        limits = self.max_sequences or seats, int(self.token_budget or budget)
        return Engine(Costs(1), np.inf, *limits, reserves=self.engine == "trtllm")

    def datasheet(self, prompt: float = np.nan, answer: float = np.nan) -> Datasheet:
        """Bytes over bandwidth and FLOPs over FLOP/s, shared among the GPUs.

        Sliding windows and recurrent states make a token's cost depend on the lengths. Without
        them, it is that of a prompt and an answer of 1,024 tokens each.
        """
        model, device, gpus = self.model, self.device, self.gpus
        prompt, answer = np.nan_to_num([prompt, answer], nan=1024).tolist()
        context, memory = prompt + answer / 2, gpus * physics.memory_bytes(device)
        bytes_per_ms = 1e6 * gpus * (device.bandwidth_gb_per_s or np.nan)
        kv_bytes = float(physics.kv_bytes(model, context, self.kv_precision, gpus)) / context
        pair_flops = float(physics.prompt_attention_flops(model, prompt)) / (prompt**2 / 2)
        try:
            weights, read, dense_ms, expert_ms = self._weights()
        except InputError:  # runs in a format that is not listed can still be fitted
            weights = read = dense_ms = expert_ms = np.nan
        # vLLM keeps back what a trial step took, which is mostly copies of a full batch's logits.
        sequences = min(self.scheduler().max_sequences, 1024 if memory > 75e9 * gpus else 256)
        buffers = 0.7e9 + 24 * sequences * (model.vocabulary or 0)
        usable = np.minimum(MEMORY_SHARE * memory, gpus * physics.usable_bytes(device))
        spare = usable - weights - gpus * buffers
        return Datasheet(
            step_ms=read / bytes_per_ms,
            context_token_ms=kv_bytes / bytes_per_ms,
            token_ms=dense_ms + expert_ms,
            attention_pair_ms=1000 * pair_flops / (gpus * physics.peak_flops(device)),
            kv_capacity_tokens=float(spare / kv_bytes) if spare > 0 else np.nan,
            bytes_per_ms=bytes_per_ms,
            memory_ms=memory / bytes_per_ms,
            gpus=gpus,
            mixture=physics.parameters(model).experts > 0 if model.params_b else None,
            expert_token_ms=expert_ms,
        )

    def _weights(self) -> tuple[float, float, float, float]:
        """Bytes held and bytes read for one token, and its dense and its routed arithmetic."""
        model, precision = self.model, self.precision
        count, sizes = physics.parameters(model), physics.part_bytes(model, precision)
        routed = physics.body_flops(model) - 2 * count.dense
        # Some checkpoints quantize only their experts.
        dense = precision if sizes.dense < 1.9 * count.dense else "bf16"
        dense_ms, expert_ms = (
            1000 * flops / (self.gpus * physics.peak_flops(self.device, stored))
            for flops, stored in [(2 * count.dense, dense), (routed, precision)]
        )
        return sum(sizes), physics.read_bytes(model, precision), dense_ms, expert_ms

    def check_window(self, tokens: float) -> None:
        """Refuse a request that is longer than the model's context window."""
        if tokens > (window := self.model.context_window or np.inf):
            raise InputError(
                f"A request of {tokens:,.0f} tokens, prompt and answer, is longer than "
                f"{self.model.name}'s context window of {window:,}."
            )

    def caches_in(self, kv_precision: str | None) -> bool:
        """Whether a cache of that precision, if one is given, is the size of this one's."""
        return not kv_precision or physics.kv_bits(kv_precision) == physics.kv_bits(
            self.kv_precision
        )


def datasheet(system: dict[str, Any], catalog: Catalog) -> Datasheet:
    """A system's costs at its hardware's peak, with its GPUs in tensor parallel."""
    return Setup.of(system, catalog).datasheet()


def estimable(row: Mapping[str, Any], catalog: Catalog) -> Setup:
    """The row's replica, if it is one that can be estimated."""
    if not row.keys() >= {"model", "gpu"}:
        raise InputError("An estimate needs a model and a gpu.")
    setup = Setup.of(row, catalog)
    model = setup.model if setup.model.name else catalog.known_model(row["model"])
    device = setup.device if setup.device.name else catalog.known_device(row["gpu"])
    stored, cache_type = number_format(setup.precision), (setup.kv_precision or "auto").lower()
    if setup.engine is None:
        raise unknown("engine", row["engine"], ENGINES)
    if device.vendor not in ("nvidia", "amd", None) or stored.family in ("gguf", "mlx"):
        raise InputError(f"For {stored.label} on {device.name}, use edge.estimate.")
    if cache_type not in _CACHES:
        raise unknown("kv_precision", setup.kv_precision, _CACHES)
    foreign = device.vendor == "amd" and setup.engine == "trtllm"
    if foreign or physics.support(device, stored.name) == "no":
        raise InputError(f"{setup.engine} cannot run {stored.label} on {device.name}.")
    if not all([model.params_b, device.memory_gb, device.bandwidth_gb_per_s, device.bf16_tflops]):
        raise InputError(
            f"An estimate needs params_b of {model.name}, and memory_gb, bandwidth_gb_per_s and "
            f"bf16_tflops of {device.name}. A catalog file adds them."
        )
    if (model.heads or 0) % setup.gpus:
        raise InputError(
            f"{model.name}'s {model.heads} heads do not split over {row['gpus']} GPUs."
        )
    return replace(setup, model=physics.with_typical_shape(model), precision=stored.name)
