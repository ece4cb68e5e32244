"""From pairs to a choice: across datasets, within an SLO, and nearest to the reader's case."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tpsbook import serving, tables
from tpsbook._core.catalog import including
from tpsbook._errors import InputError, TooFewRunsError
from tpsbook.catalog import Catalog, load
from tpsbook.quantization._estimate import with_estimates
from tpsbook.quantization._pairs import pairs
from tpsbook.quantization._summary import summary

# The columns that `across` has whatever the kind of runs, and with no pairs at all.
_TEXT = [
    "dataset",
    "hardware",
    "model",
    "workload",
    "variant",
    "candidate",
    "baseline",
    "metric",
    "also_differs",
    "worst_metric",
]
_NUMBERS = ["input_tokens", "output_tokens", "concurrency", "request_rate", "speedup", "worse_pct"]
_NUMBERS += [f"{each}_speedup" for each in ("prefill", "decode", "per_token", "latency", "token")]
_NUMBERS += [f"{each}_ratio" for each in ("throughput", "output_length", "size", "bytes")]
_NUMBERS += ["weight_share", "estimated_speedup"]
_LOADS = ("concurrency", "request_rate", "requests", "workload", "input_tokens", "output_tokens")
_HELD = ["level", "next_level", "next_strain", "at_least", "output_tokens_per_s"]


def across(
    datasets: Mapping[str, pd.DataFrame],
    compare: str = "precision",
    baseline: object = None,
    *,
    catalog: Catalog | None = None,
) -> pd.DataFrame:
    """The pairs of every dataset that has any, with `dataset`, `hardware` and any estimates.

    `hardware` is the catalog's name, or "as measured" where it is unstated or is what is compared.
    """
    found, refusals, catalog = [], [], including(catalog or load())
    for name, runs in datasets.items():
        try:
            each = pairs(runs, compare, baseline, catalog=catalog).dropna(subset="speedup")
        except InputError as refusal:
            refusals += [] if isinstance(refusal, TooFewRunsError) else [refusal]
            continue
        stated = each["device" if tables.kind(runs) == "edge" else "gpu"]
        names = {one: getattr(catalog.device(one), "name", one) for one in stated.dropna().unique()}
        hardware = stated.map(names if stated.name != compare else {}).astype("str")
        each = each.assign(dataset=name, hardware=hardware.fillna("as measured"))
        estimable = compare == "precision" and tables.kind(runs) != "finetune"
        found.append(with_estimates(each, catalog) if estimable else each)
    if refusals and len(refusals) == len(datasets):
        raise refusals[0]
    together = pd.concat(found or [pd.DataFrame()], ignore_index=True)
    absent = {name: np.nan for name in (*_TEXT, *_NUMBERS) if name not in together}
    return together.assign(**absent).astype(dict.fromkeys(_TEXT, "str"))


def capacities(
    runs: pd.DataFrame, compare: str = "precision", baseline: object = None, **limits: float | None
) -> pd.DataFrame:
    """`serving.capacity` for each pair of sweeps, the baseline's columns prefixed `baseline_`.

    `level` is the capacity in the unit of `load`. `level_ratio` and `throughput_ratio` are missing
    where either side holds nothing. There are no rows without a limit, or without such a pair.
    """
    names = [*serving.SWEEP, "candidate", "baseline"]
    held = ["load", *_HELD, *(f"baseline_{name}" for name in _HELD)]
    none = pd.DataFrame(columns=[*names, *held, "level_ratio", "throughput_ratio"])
    labelled = compare in runs and compare not in _LOADS and runs[compare].notna().any()
    if not (labelled and tables.kind(runs) == "serving" and any(limits.values())):
        return none
    sides = serving.with_workloads(runs).groupby(compare, sort=False)
    found = [serving.capacity(side, **limits).assign(**{compare: value}) for value, side in sides]
    found = pd.concat(found, ignore_index=True).dropna(subset="level")
    keys = [*serving.SWEEP, "own_settings", "input_tokens", "output_tokens", "load", compare]
    sweeps = found.filter(dict.fromkeys(keys)).assign(output_tokens_per_s=1)
    try:
        both = pairs(sweeps, compare, baseline)[[*names, "row", "baseline_row"]]
    except InputError:
        return none
    both = both.join(found[["load", *_HELD]], on="row")
    both = both.join(found[_HELD].add_prefix("baseline_"), on="baseline_row")
    return both[[*names, *held]].assign(
        level_ratio=both.level.replace(0, np.nan) / both.baseline_level.replace(0, np.nan),
        throughput_ratio=both.output_tokens_per_s / both.baseline_output_tokens_per_s,
    )


def by_load(found: pd.DataFrame) -> pd.DataFrame:
    """The `summary` of `across` for each hardware, workload and number of users, shortest first."""
    found = found.sort_values(["input_tokens", "output_tokens"], kind="stable")
    rows = summary(found, ["hardware", "workload", "concurrency"])
    rows = rows.sort_values("metric", key=lambda each: each.str.contains("prefill"), kind="stable")
    return rows.rename(columns={"median": "speedup"})


def nearest(
    rows: pd.DataFrame, hardware: str, workload: str | None = None, concurrency: float = 1
) -> pd.DataFrame:
    """For each candidate on that hardware, the row of `by_load` closest to the load, fastest first.

    The workload counts first, then the ratio of users; of two as close, the earlier row wins.
    """
    rows = rows[rows.hardware == hardware]
    apart = np.log(rows.concurrency.astype(float) / concurrency).abs().fillna(50).round(6)
    distance = apart + 100 * (rows.workload != workload)
    closest = rows.loc[distance.sort_values(kind="stable").index].drop_duplicates("candidate")
    return closest.sort_values("speedup", ascending=False, kind="stable")


def best(found: pd.DataFrame) -> pd.DataFrame:
    """The candidate with the highest median speed-up in each `situation` on each hardware.

    The situations are the fewest and the most users measured, a set request rate, and an edge
    device's decode and prefill. The columns are those of `summary`.
    """
    users = found.concurrency.astype(float)
    least, most = (users.groupby(found.hardware).transform(end) for end in ("min", "max"))
    counted = users.map(lambda count: f"{count:,.0f} user{'s' * (count != 1)}")
    on_edge = found.decode_speedup.notna() | found.prefill_speedup.notna()
    other = np.where(found.request_rate.notna(), "a set request rate", "all pairs")
    cases = pd.concat(
        [
            found.assign(situation=counted)[users == least],
            found.assign(situation=counted)[(users == most) & (most > least)],
            found.assign(situation=other)[users.isna() & ~on_edge],
            found.assign(situation="decode", speedup=found.decode_speedup),
            found.assign(situation="prefill", speedup=found.prefill_speedup),
        ]
    ).dropna(subset="speedup")
    keys = ["hardware", "situation"]
    rows = summary(cases.assign(ratio=cases.speedup), keys, of="ratio")
    winners = rows.loc[rows.groupby(keys, sort=False)["median"].idxmax()]
    place = {name: place for place, name in enumerate(found.hardware.unique())}
    return winners.sort_values("hardware", key=lambda names: names.map(place), kind="stable")
