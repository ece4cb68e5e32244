"""Traces of real requests: reading one, and turning it into the load of one replica."""

import json
import re
from pathlib import Path

import pandas as pd

from tpsbook import datasets
from tpsbook._core.columns import Columns
from tpsbook._core.serving import traffic
from tpsbook._core.serving.traffic import TRACES
from tpsbook._errors import InputError

_TIME = r"(arriv(al|ed)|start|created)(time|timestamp|at)?|(request|date)?time(stamp)?|ts|t"
_PER_SECOND = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e3, "milliseconds": 1e3, "us": 1e6, "ns": 1e9}
_HEADINGS = {
    "arrival_s": rf"({_TIME})(?P<unit>{'|'.join(_PER_SECOND)})??",
    "input_tokens": r"(num)?(input|prompt|context|prefill|request)(tokens|length|len)|isl",
    "output_tokens": r"(num)?(output|completion|generated|decode|response)(tokens|length|len)|osl",
}
_MOONCAKE = {"timestamp", "input_length", "output_length"}
_LONGEST_REQUEST = 1e8


def read_trace(source: str | Path | pd.DataFrame, most: int = 200_000) -> pd.DataFrame:
    """Requests in order of arrival: `arrival_s` (from 0), `input_tokens` and `output_tokens`.

    `source` is a frame, one of `TRACES`, or a CSV, JSON or JSONL file with Azure's columns,
    Mooncake's, or any like them. A trace of over `most` requests is cut to its busiest stretch.
    `attrs["notices"]` says what was assumed or left out.

    >>> len(read_trace("azure-code"))
    8819
    """
    table, notices = _table(source), list[str]()
    time, prompt, answer = (_heading(table, name) for name in _HEADINGS)
    if len(table) < 2:
        raise InputError("A trace needs at least two requests.")
    lengths = {"input_tokens": _tokens(table[prompt]), "output_tokens": _tokens(table[answer])}
    trace = pd.DataFrame({"arrival_s": _seconds(table, time, notices)} | lengths)
    if empty := (trace[list(lengths)] == 0).any(axis=1).sum():
        notices.append(f"Left out for an empty prompt or answer: {empty:,} of the requests.")
    trace = trace[(trace[list(lengths)] > 0).all(axis=1)].sort_values("arrival_s", kind="stable")
    if trace.arrival_s.nunique() < 2:
        raise InputError("A trace needs requests with tokens, arriving at two or more times.")
    if "hash_ids" in table:
        notices.append("The trace's hash_ids are not used: set prefix_share for cached prompts.")
    if len(trace) > most:
        notices.append(f"Of {len(trace):,} requests, only the busiest {most:,} in a row are used.")
    trace = busiest(trace, most)
    trace.attrs["notices"] = notices
    return trace


def at_rate(trace: pd.DataFrame, request_rate: float) -> pd.DataFrame:
    """The trace with another mean rate: every nth request of it, in rescaled time."""
    return pd.DataFrame(vars(traffic.at_rate(Columns(trace), request_rate)))


def busiest(trace: pd.DataFrame, requests: int) -> pd.DataFrame:
    """The stretch of so many requests that brings the most tokens a second, starting at 0."""
    return pd.DataFrame(vars(traffic.busiest(Columns(trace), requests)))


def _table(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.reset_index(drop=True)
    if source in TRACES:
        return datasets.evidence(str(source))
    try:
        with Path(source).expanduser().open(encoding="utf-8-sig") as file:
            first = file.readline().lstrip()
            file.seek(0)
            if first.startswith(("{", "[")):
                lines = (json.loads(line) for line in file if line.strip())
                return pd.DataFrame(json.load(file) if first[0] == "[" else list(lines))
            # Read as text, so that 1.000 is not taken for one token.
            table = pd.read_csv(file, sep=max(",;\t", key=first.count), dtype=str, header=None)
            return table[1:].set_axis(table.iloc[0].fillna(""), axis=1).reset_index(drop=True)
    except OSError as error:
        bundled = f"The bundled ones are {' and '.join(TRACES)}."
        raise InputError(f"Cannot read the trace {source}: {error.strerror}. {bundled}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"The trace {source} is not CSV, JSON or JSONL: {error}") from None


def _matched(heading: object, name: str) -> re.Match | None:
    return re.fullmatch(_HEADINGS[name], re.sub(r"[\W_]", "", str(heading).lower()))


def _heading(table: pd.DataFrame, name: str) -> str:
    found = [each for each in table if each == name] or [e for e in table if _matched(e, name)]
    if len(found) != 1:
        listed = ", ".join(map(str, found or table.columns[:12]))
        problem = "several columns that could be" if found else "no column for"
        raise InputError(f"The trace has {problem} {name}: rename one of {listed}.")
    return found[0]


def _refuse(column: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        row = int(wrong.to_numpy().argmax())
        value = "empty" if column.isna().iloc[row] else f"'{column.iloc[row]}'"
        raise InputError(
            f"In request {row + 1:,} of the trace, {column.name} is {value}, not {expected}."
        )


def _tokens(column: pd.Series) -> pd.Series:
    counts = pd.to_numeric(column.astype(str), errors="coerce")
    grouped = column.astype(str).str.fullmatch(r"\d{1,3}\.\d{3}")
    whole = counts.between(0, _LONGEST_REQUEST) & (counts % 1 == 0) & ~grouped
    _refuse(column, ~whole, "a whole number of tokens")
    return counts.astype(int)


def _seconds(table: pd.DataFrame, name: str, notices: list[str]) -> pd.Series:
    column = table[name]
    numbers = pd.to_numeric(column.astype(str), errors="coerce")
    if numbers.isna().mean() > 0.5:
        dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        _refuse(column, dates.isna(), "a number or a time such as 2024-05-31 18:15:46.68")
        return (dates - dates.min()).dt.total_seconds()
    _refuse(column, ~numbers.between(0, 1e19), "a time of 0 or more")
    since = numbers - numbers.min()
    if (match := _matched(name, "arrival_s")) and match["unit"]:
        return since / _PER_SECOND[match["unit"]]
    for per_second in (1, 1e3, 1e6, 1e9):
        if numbers.between(1e9 * per_second, 3e9 * per_second).all():  # Unix time
            return since / per_second
    rename = f"rename {name} to arrival_s or arrival_ms"
    if set(table) >= _MOONCAKE:
        notices.append(f"Times are read as milliseconds, as in Mooncake's traces; else {rename}.")
        return since / 1000
    if since.max() > 2 * len(since):
        raise InputError(f"The trace's times could be seconds or milliseconds: {rename}.")
    notices.append(f"The times state no unit and are read as seconds; to be sure, {rename}.")
    return since
