"""How much of each run's work failed, however its table says so."""

import re

import numpy as np
import pandas as pd

_SHARE = r"[\W_]*(?:requests?|reqs?)?[\W_]*(?:rate|ratio|share|pct|percent|percentage|%)"
_FAILED_SHARE = rf"(?i)(?:err(?:ors?)?|fail(?:ed|ures?)?|timeouts?){_SHARE}"
_WORKED_SHARE = rf"(?i)(?:success(?:ful)?|completed){_SHARE}"


def failed_share(runs: pd.DataFrame, table: str) -> pd.Series:
    """The share of each validated run's work that failed, from 0 to 1. Missing if unstated."""
    if table != "serving":
        return runs.failed.astype(float) if table == "finetune" else pd.Series(np.nan, runs.index)
    failed = runs.failed.fillna(runs.requests - runs.completed).clip(lower=0)
    sent = runs.requests.fillna(runs.completed + failed).fillna(failed.clip(lower=1))
    stated = [_share(runs[name]) for name in runs if re.match(_FAILED_SHARE, str(name))]
    stated += [1 - _share(runs[name]) for name in runs if re.match(_WORKED_SHARE, str(name))]
    share = pd.concat([failed / sent, *stated], axis="columns").max(axis="columns")
    return share.mask((runs.completed == 0) | (runs.output_tokens_per_s == 0), 1)


def states_failures(name: str) -> bool:
    """Whether a column of the user's gives the share of requests that failed, or that worked."""
    return any(re.match(pattern, name) for pattern in (_FAILED_SHARE, _WORKED_SHARE))


def _share(column: pd.Series) -> pd.Series:
    """A column of the user's, from 0 to 1. It is in per cent if it says so, or goes above 1."""
    text = column.astype("str")
    values = pd.to_numeric(text.str.rstrip("% ").str.replace(",", "."), errors="coerce")
    said = re.search(r"(?i)%|pct|percent", str(column.name)) or text.str.contains("%").any()
    return values / 100 if said or values.max() > 1 else values
