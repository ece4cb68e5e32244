"""The most load that one replica holds within an SLO, with its interval and what stops it."""

from bisect import bisect
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tpsbook._core.columns import Columns, Row
from tpsbook._core.serving.installation import Installation
from tpsbook._core.serving.scheduler import Costs, Engine
from tpsbook._core.serving.traffic import SETTLED_REQUESTS, Traffic, at_rate, busiest
from tpsbook._stats import ENDS, significant

COLUMNS = ["capacity", "capacity_low", "capacity_high", "binding", "cause", "strain"]
# The rates that a search starts from, as shares of all that a replica could complete.
_RUNGS = np.array([0.01, 0.12, 0.28, 0.45, 0.62, 0.8, 0.96])
_NEAR = 1.03  # two loads this close are not told apart
# A search interpolates once the strains on either side differ by less than these factors.
_FINE_FOR_USERS, _FINE_FOR_RATES, _ROUGH = 1.1, 1.6, 6


class Ceiling(NamedTuple):
    """The largest steady batch, the requests a second that it completes, and what limits it."""

    batch: float
    rate: float
    limit: str


def ceiling(engine: Engine, traffic: Traffic) -> Ceiling:
    prompt, answer = traffic.input_tokens, traffic.output_tokens
    fresh, context = max(1, prompt * (1 - traffic.prefix_share)), prompt + answer / 2
    room = {
        "KV cache": engine.kv_capacity_tokens / (prompt + answer if engine.reserves else context),
        "sequence limit": engine.max_sequences,
        "token budget": engine.token_budget / (1 + fresh / answer),
    }
    batch = min(room.values())
    joining = batch / answer  # requests in each step
    pairs = joining * fresh * (prompt - fresh / 2)
    work = Costs(*engine.work(batch, batch * context, joining * fresh, pairs, joining))
    work = work._replace(prefill_step_ms=min(1, joining * np.ceil(fresh / engine.token_budget)))
    rate = 1000 * joining / np.dot(engine.costs, work)
    return Ceiling(batch, rate, min(room, key=room.__getitem__))


def at_level(
    installation: Installation, traffic: Traffic, level: float, quick: bool = False
) -> Row:
    """The estimate for so many users, or so many requests a second, of that traffic."""
    if traffic.trace is None:
        names = ("input_tokens", "output_tokens", "length_spread", "prefix_share")
        load = installation.load(
            {name: getattr(traffic, name) for name in names} | {traffic.load: level}
        )
        return installation.estimate(load, settled=traffic.load == "request_rate", quick=quick)
    share = busiest(at_rate(Columns(traffic.trace), level), SETTLED_REQUESTS)
    cached = (traffic.prefix_share * share.input_tokens).astype(int)
    return installation.replay(share.assign(cached_tokens=cached), quick=quick)


def capacity(
    installation: Installation,
    traffic: Traffic,
    slo: Mapping[str, float],
    most_users: float | None = None,
) -> Row:
    """The `COLUMNS` of one replica. Users are tried up to a full batch, or up to `most_users`.

    The capacity is 0 if the lightest load fails, by a factor of `strain`. `binding` is the limit
    that breaks first, and `cause` says why.
    """
    engine, fast, slow = installation.engine, installation.fast, installation.slow
    if not (engine and fast and slow and installation.kv_capacity_tokens >= traffic.longest):
        return dict(zip(COLUMNS, [0, 0, 0, "memory", "memory", np.nan], strict=True))
    full, closed = ceiling(engine, traffic), traffic.load == "concurrency"
    at = cache(lambda level: at_level(installation, traffic, level, quick=True))

    def rounded(level: float) -> float:
        return float(np.floor(level + 1e-9) if closed else significant(level, 3))

    def strains(level: float, end: str = "") -> dict[str, float]:
        return {name: at(level)[name + end] / ms for name, ms in slo.items() if at(level)[name] > 0}

    def strain(level: float, end: str = "") -> float:
        return max(strains(level, end).values(), default=0)

    rungs = np.geomspace(1, max(1, most_users or full.batch), 8) if closed else full.rate * _RUNGS
    ladder = sorted(set(map(rounded, rungs)))
    held, failed = _crossing(
        strain, ladder, rounded, _FINE_FOR_USERS if closed else _FINE_FOR_RATES
    )
    # Latency is jagged between two simulated loads, so the capacity itself is simulated too.
    retreat = _NEAR
    while held and strain(held) > 1:
        held, retreat = max(ladder[0], rounded(held / retreat)), retreat**1.5

    def at_speed(other: Engine) -> float:
        """A replica that is some times faster behaves alike at as many times the rate."""
        gain = engine.costs.step_ms / other.costs.step_ms
        return gain * _crossing(lambda level: strain(level) / gain, ladder, rounded)[0]

    low = _crossing(lambda level: strain(level, "_high"), ladder, rounded)[0]
    if closed:
        high = _crossing(lambda level: strain(level, "_low"), ladder, rounded)[0]
    else:
        low, high = min(low, at_speed(slow)), at_speed(fast)
    ends = map(rounded, [held, min(low, held), max(high, held)])
    found: Row = {f"capacity{end}": level for end, level in zip(ENDS, ends, strict=True)}
    if not failed:
        return found | {"binding": "throughput", "cause": full.limit, "strain": np.nan}

    binding = max(strains(failed), key=strains(failed).__getitem__)
    cause = "prefill" if binding.startswith("ttft") else "step time"
    decoding = at(failed)["output_tokens_per_s"] * at(failed)["tpot_mean_ms"] / 1000  # Little's law
    if held and cause == "prefill" and decoding > 0.6 * full.batch:  # they wait for a seat
        cause = full.limit
    missed_by = np.nan if held else strain(failed)
    return found | {"binding": binding, "cause": cause, "strain": missed_by}


def _crossing(
    strain: Callable[[float], float],
    ladder: list[float],
    rounded: Callable[[float], float],
    jump: float = _ROUGH,
) -> tuple[float, float | None]:
    """The load at which the strain reaches 1, and a load just above it, if any fails."""
    first = bisect(ladder, 1.0, key=strain)
    if first in (0, len(ladder)):
        return (ladder[-1], None) if first else (0, ladder[0])
    low, high = ladder[first - 1 : first + 1]
    while strain(high) > jump * strain(low) and high > _NEAR * low:
        if (middle := rounded((low + high) / 2)) in (low, high):
            break
        low, high = (low, middle) if strain(middle) > 1 else (middle, high)
    # Latency curves bend upwards, so a straight line between two loads errs on the safe side.
    return rounded(np.interp(1, [strain(low), strain(high)], [low, high])), high
