"""What fails a check. Each rule gives rows of `Verdict.results`."""

import numpy as np
import pandas as pd

from tpsbook import fmt, tables
from tpsbook._errors import InputError, unknown

_COLUMNS = [
    "passed",
    "result",
    "run",
    "metric",
    "value",
    "baseline_value",
    "limit",
    "change_pct",
    "allowed_pct",
]
_OWN_MEASURED = r"_(ms|s|gb|w)$|^empty_answers$"
_PHASES = {"prefill_tokens_per_s": "prompt_tokens", "decode_tokens_per_s": "output_tokens"}


def held_to(
    runs: pd.DataFrame, table: str, column: str, bound: float | str, notices: list[str]
) -> pd.DataFrame:
    """Every run against one limit. A run that lacks the figure fails."""
    measured = runs[tables.measured(table)].astype(float)
    own = runs.loc[:, "source":].select_dtypes("number").filter(regex=_OWN_MEASURED)
    measured = measured.assign(**own, failed_pct=100 * tables.failed_share(runs, table))
    if table == "serving":
        measured["failed"] = measured.failed.fillna(runs.requests - runs.completed)
    reported = list(measured.dropna(axis="columns", how="all"))
    if column not in measured:
        raise unknown("measured column", column, reported)
    if column not in reported:
        raise InputError(f"No run reports {column}. They report {fmt.join(reported, most=30)}.")
    if not 0 <= (limit := float(pd.to_numeric(bound, errors="coerce"))) < np.inf:
        raise InputError(f"The limit on {column} must be a number of 0 or more, not {bound!r}.")
    values, higher = measured[column], tables.higher_is_better(column)
    within = values >= limit if higher else values <= limit
    found = pd.DataFrame({"passed": within, "run": names(runs, table), "value": values})
    found = found.assign(
        result=np.select([values.isna(), ~within], ["not reported", "misses the limit"], "ok"),
        metric=column,
        limit=limit,
        badness=(limit / values if higher else values / limit).mask(values == limit, 1),
    )
    if table == "edge" and (other := values.isna() & _another_test(runs, column)).any():
        notices.append(f"Not held to {column}: {fmt.count(other.sum(), 'run')} of another test.")
        return found[~other]
    return found


def against(
    runs: pd.DataFrame, baseline: pd.DataFrame, table: str, tolerance: float, notices: list[str]
) -> tuple[pd.DataFrame, set[int]]:
    """Every change from the baseline, and the runs whose failures were compared with its own.

    What only one side has fails, since nothing shows it to be no worse.
    """
    pairs = tables.match(runs, baseline, table)
    named = pd.concat([names(side, table, repeats=False) for side in (runs, baseline)])
    new, lost = pairs.baseline_rows.str.len() == 0, pairs.rows.str.len() == 0
    first = pairs.rows.str[0].fillna(len(runs) + pairs.baseline_rows.str[0]).astype(int)
    pairs["run"] = named.to_numpy()[first]
    changes = tables.compare(runs, baseline, pairs, table, tolerance)
    failing = changes[changes.metric == "failed_pct"]
    measured = changes[changes.value + changes.baseline_value > 0]  # not: no failures, twice
    if measured.empty:
        raise InputError("The runs that match the baseline's report no metric in common with it.")

    worked = tables.failed_share(runs, table).fillna(0).to_numpy() < 1
    both = pairs[~new & pairs.rows.map(lambda rows: worked[rows].any())]
    wanted = tables.compare(baseline, baseline, both.assign(rows=both.baseline_rows), table)
    dropped = wanted[["pair", "metric"]].merge(changes, how="left").query("value.isna()")
    if differing := _differing(runs, baseline, table):
        notices.append(f"Compared although the baseline has another {fmt.join(differing)}.")

    ratio = 1 + changes.change_pct / 100
    # A server that answers nothing fails even if the baseline's did too.
    dead = (changes.metric == "failed_pct") & (changes.value == 100) & (table == "serving")
    noisy = changes.worse_pct.round(9) > tolerance * changes.metric.map(tables.tail_factor)
    faults = {"failed": dead, "regressed": changes.regressed, "too noisy": changes.too_noisy}
    faults["not reported"] = changes.partial
    found = changes.assign(
        passed=~np.any([*faults.values()], axis=0),
        result=np.select([*faults.values(), noisy], [*faults, "within noise"], "ok"),
        badness=ratio.mask(changes.metric.map(tables.higher_is_better), 1 / ratio),
    ).loc[measured.index]
    absent = [
        dropped[["pair", "metric"]].assign(result="not reported"),
        pd.DataFrame({"pair": pairs.index[lost], "result": "not run"}),
        pd.DataFrame({"pair": pairs.index[new], "result": "no baseline"}),
    ]
    found = pd.concat([found, pd.concat(absent).assign(passed=False)])
    compared = {row for rows in pairs.rows[failing.pair] for row in rows}
    return found.assign(run=found.pair.map(pairs.run)), compared


def failures(runs: pd.DataFrame, table: str, compared: set[int]) -> pd.DataFrame:
    """Runs that failed, unless they were compared with the baseline's and some other worked."""
    share = tables.failed_share(runs, table)
    nothing_worked = table == "finetune" and (share == 1).all()
    failed = (share > 0) & (~runs.index.isin(compared) | nothing_worked)
    found = pd.DataFrame({"run": names(runs, table), "value": 100 * share})[failed]
    return found.assign(passed=False, result="failed", metric="failed_pct")


def unanswered(runs: pd.DataFrame, table: str) -> pd.DataFrame:
    """Runs in which requests that count as successes got no token back."""
    empty = runs.reindex(columns=["empty_answers"]).empty_answers
    found = pd.DataFrame({"run": names(runs, table), "value": empty})[empty > 0]
    return found.assign(passed=False, result="failed", metric="empty_answers")


def worst_first(results: list[pd.DataFrame]) -> pd.DataFrame:
    """One table. A run that failed or is missing is worse than any change."""
    found = pd.concat(results, ignore_index=True).reindex(columns=[*_COLUMNS, "badness"])
    found = found.assign(passed=found.passed.astype(bool), badness=-found.badness.fillna(np.inf))
    found = found.assign(absent=found.result == "not reported")
    return found.sort_values(["passed", "badness", "absent"], ignore_index=True)[_COLUMNS]


def names(runs: pd.DataFrame, table: str, *, repeats: bool = True) -> pd.Series:
    """Each run by the settings in which the runs differ, and its file if repeats share those."""
    keys = tables.keys(runs, table).drop(columns="lengths", errors="ignore")
    keys = keys.assign(**runs[tables.settings(runs, table)])
    varied = keys.loc[:, keys.nunique() > 1]
    shown = varied if varied.shape[1] else keys.dropna(axis="columns").iloc[:, :4]
    named = tables.with_settings(shown, table, list(shown)).own_settings.fillna("the run")
    named = named.str.replace(r"\b(model|precision|gpu|device|method|workload)=", "", regex=True)
    twice = named.duplicated(keep=False) & runs.source.notna() & repeats
    return named.mask(twice, named + " (" + runs.source + ")")


def _another_test(runs: pd.DataFrame, column: str) -> pd.Series:
    """llama-bench times prompts, answers and whole responses in tests of their own."""
    timed_by_phase = runs[list(_PHASES)].notna().any(axis="columns")
    if column not in _PHASES:
        return timed_by_phase & (column == "e2e_s")
    return (runs[_PHASES[column]] == 0) | (runs.e2e_s.notna() & ~timed_by_phase)


def _differing(runs: pd.DataFrame, baseline: pd.DataFrame, table: str) -> list[str]:
    """The columns that both sides state, with no value in common."""
    free = ["engine", "workload", *tables.extra_settings(pd.concat([runs, baseline]), table)]
    sides = [side.reindex(columns=free).astype("str") for side in (runs, baseline)]
    values = {name: [set(side[name].dropna()) for side in sides] for name in free}
    return [name for name, (new, old) in values.items() if new and old and not new & old]
