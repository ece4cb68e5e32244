"""Tables for readers: worded headers, sensible digits, text kept as text."""

from collections.abc import Collection, Iterable, Mapping
from html import escape
from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from tpsbook import _display, _wording
from tpsbook._core.headings import Style, cell, heading

Looks = Mapping[Any, str | tuple[str, Style]]

# A column of text gets room on a phone by its longest value: (up to this length, its class).
_WIDTHS = ((18, "tps-label"), (60, "tps-phrase"))


def table(
    frame: pd.DataFrame,
    columns: Looks | Iterable[str],
    caption: str,
    *,
    most: int = 20,
    intervals: Collection[str] = (),
    **slots: Any,
) -> None:
    """Show some `columns` of a frame, each with its interval, as a cell's last frame is shown.

    A column that is absent or wholly missing is left out, and rows beyond `most` are counted. For
    other headers give {column: header, or (header, how to write a value)}; of those, only the
    `intervals` are followed by their `_low` and `_high`. `slots` fill the caption.
    """
    if not isinstance(columns, Mapping):
        columns = intervals = {name: heading(name) for name in columns}
    if not _wording.is_missing(frame):
        caption = _wording.plain(caption, [], slots)
        _display.show({"text/html": _html(frame, columns, caption, most, intervals)})


def shown_frame(frame: pd.DataFrame | pd.Series | _wording.Absent) -> _display.Bundle:
    """A cell's last frame. Of its index, only named levels are shown."""
    if isinstance(frame, _wording.Absent) or frame.empty:
        return {"text/html": "", "text/plain": ""}
    rows = pd.DataFrame(frame)
    rows = rows.reset_index([name for name in rows.index.names if name and name not in rows])
    rows = rows.rename(columns=str)
    ends = {f"{name}_{end}" for name in rows for end in ("low", "high")}
    columns = {name: heading(name) for name in rows if name not in ends}
    most = len(rows) if len(rows) <= (pd.get_option("display.max_rows") or len(rows)) else 10
    return {"text/html": _html(rows, columns, "", most, columns), "text/plain": "A table"}


def _html(
    frame: pd.DataFrame, columns: Looks, caption: str, most: int, intervals: Collection[str]
) -> str:
    head, cells, rows = [], [], frame.head(most).to_dict("records")
    for name, look in columns.items():
        if name not in frame or frame[name].isna().all():
            continue
        header, style = (look, None) if isinstance(look, str) else look
        values = [cell(row, name, style, name in intervals) for row in rows]
        if is_numeric_dtype(frame[name].infer_objects()) and not is_bool_dtype(frame[name]):
            kind = "tps-number"
        else:
            longest = max(map(len, values))
            kind = next((kind for length, kind in _WIDTHS if longest <= length), "tps-prose")
        head.append(f'<th scope="col" class="{kind}">{_text(header)}</th>')
        cells.append([f'<td class="{kind}">{_text(value)}</td>' for value in values])
    if not head:
        return ""
    if len(frame) > most:
        caption += f" The first {most} of {len(frame):,} rows."
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
    captioned = f"<figcaption>{_text(caption)}</figcaption>\n" if caption else ""
    return (
        f'<figure class="tps-table">\n{captioned}'
        f'<div class="tps-scroll" tabindex="0"><table>\n<thead><tr>{"".join(head)}</tr></thead>\n'
        f"<tbody>\n{body}\n</tbody>\n</table></div>\n</figure>"
    )


def _text(value: str) -> str:
    # Two dollar signs in one element would be maths to JupyterLab.
    return escape(" ".join(value.split())).replace("$", "<span>$</span>")


_display.show_types_as(shown_frame, pd.DataFrame, pd.Series, _wording.Absent)
