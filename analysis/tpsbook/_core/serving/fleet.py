"""From ways to make a replica to fleets for a load, the cheapest first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from tpsbook._core import physics
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.formats import number_format
from tpsbook._core.columns import Row
from tpsbook._core.serving.installation import install
from tpsbook._core.serving.setup import Setup
from tpsbook._core.serving.traffic import Traffic
from tpsbook._core.values import stated
from tpsbook._errors import InputError
from tpsbook._stats import ENDS

_NODE_GPUS = 8
_ORDER = ["usd_per_hour", "total_gpus", "utilization", "strain", "gpus"]


def candidates(
    model: str,
    gpu: Sequence[str],
    traffic: Traffic,
    precision: Sequence[str] | None,
    gpus: Sequence[int] | None,
    catalog: Catalog,
    settings: Mapping[str, Any],
) -> tuple[list[Row], list[str]]:
    """Each way to make one replica, and why any others cannot run."""
    shape, plain = catalog.known_model(model), Setup.of({"model": model}, catalog)
    plain.check_window(traffic.longest)
    usual = ["bf16", "fp8"] if plain.precision == "bf16" else [plain.precision]
    formats = [number_format(each).name for each in precision or usual]
    sizes = sorted(gpus or [n for n in (1, 2, 4, 8, 16) if (shape.heads or n) % n == 0])
    devices = [catalog.known_device(name).name for name in gpu]
    rows, refusals = [], dict[str, None]()
    for name, stored, count in dict.fromkeys(product(devices, formats, sizes)):
        row = {"model": model, "gpu": name, "gpus": count, "precision": stored} | stated(settings)
        try:
            room = install(row | lengths(traffic), catalog).kv_capacity_tokens
        except InputError as error:
            refusals[str(error)] = None
            continue
        row |= {"weights_gb": physics.weight_bytes(shape, stored) / 1e9}
        rows.append(row | {"kv_capacity_tokens": room, "fits_in_memory": room >= traffic.longest})
    if not rows:
        raise InputError(" ".join(refusals) or "Name at least one gpu.")
    return rows, [f"Left out: {each}" for each in refusals]


def lengths(traffic: Traffic) -> Row:
    return {"input_tokens": traffic.input_tokens, "output_tokens": traffic.output_tokens}


def searched(replicas: Sequence[Row], capacity: Callable[[Row], Row], prune: bool) -> Iterator[Row]:
    """Each replica with its capacity, as it is found.

    With `prune`, one that works is not enlarged once that has gained less than the GPUs it added,
    nor beyond its node: two of the smaller replica then hold more than the larger one.
    """
    each_gpu: dict[tuple, list[float]] = {}
    for replica in replicas:
        smaller = each_gpu.setdefault((replica["gpu"], replica["precision"]), [0, 0])
        spent = smaller[-1] <= smaller[-2] or replica["gpus"] > _NODE_GPUS
        if not (prune and smaller[-1] and spent):
            found = replica | capacity(replica)
            smaller.append(found["capacity"] / found["gpus"])
            yield found


def replicas(load: Any, each: Any, headroom: float = 0.2) -> Any:
    """Replicas for a load, in users or requests a second, if one holds `each` of them.

    `headroom` is the share of each replica's capacity that is kept spare. The answer is missing
    where a replica holds nothing.

    >>> replicas(1000, np.array([80, 108, 0])).tolist()
    [16.0, 12.0, nan]
    """
    if np.any(load <= 0) or not 0 <= headroom < 1:
        raise InputError("The load must be above 0, and headroom at least 0 and below 1.")
    usable = each * np.where(each > 0, 1 - headroom, np.nan)
    return np.ceil(np.round(load / usable, 9))


def fleet(replica: Row, target: float, usd_per_gpu_hour: float | None, headroom: float) -> Row:
    """A replica of known capacity, with how many the target needs and what they cost."""
    row = replica | {"usd_per_gpu_hour": usd_per_gpu_hour or np.nan}
    gpus = stated(replica).get("gpus", 1)
    for end, opposite in ENDS.items():
        count = float(replicas(target, replica[f"capacity{opposite}"], headroom))
        row[f"replicas{end}"], row[f"total_gpus{end}"] = count, count * gpus
        row[f"usd_per_hour{end}"] = count * gpus * row["usd_per_gpu_hour"]
    level = target / row["replicas"]
    utilization = level / (replica["capacity"] or np.nan)
    return row | {"meets_slo": replica["capacity"] > 0, "level": level, "utilization": utilization}


def ranked(
    held: Sequence[Row], target: float, prices: Mapping[str, float], headroom: float
) -> list[Row]:
    """The fleet of each replica, the cheapest first, or without prices the smallest."""
    fleets = [fleet(each, target, prices.get(each["gpu"]), headroom) for each in held]
    return sorted(
        fleets, key=lambda row: np.nan_to_num([row[n] for n in _ORDER], nan=np.inf).tolist()
    )
