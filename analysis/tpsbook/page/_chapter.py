"""A chapter's frame: its parameters, the runs it is about, and the results it leaves."""

import hashlib
import json
import os
import re
import runpy
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

import tpsbook
from tpsbook import _display, _readers, _wording, catalog, datasets, fmt
from tpsbook._core import parameters
from tpsbook._errors import InputError, unknown
from tpsbook._paths import BOOK
from tpsbook.page import _prose, _table

Option = TypeVar("Option")

RESULTS_FORMAT = 1
_MOST_NOTICES = 8
_GGUF_HEADER_BYTES = 2**25


class Chapter:
    """Checks the parameters in a notebook's `globals()` and loads the runs that they name.

    Values are converted in place to their declared types. The reader's files replace the bundled
    datasets; with `table` given, only files of that table are read.

    Attributes:
        own: whether the runs are the reader's.
        runs: the reader's runs, less any that are impossible; or the first bundled dataset.
        reading: all that was read from the reader's files.
        quality: the reader's scores of quality, from `data` and a parameter `quality`.
        bundled: the bundled datasets by name; empty for the reader's runs.
        catalog: the catalog, with the reader's entries.
        given: names of the parameters that were set, not left at their defaults.
        parameters: every value, with paths cut to names that are fit to publish.
        inputs: name and checksum of each file read.
        notices: what reading skipped or overrode.
    """

    def __init__(
        self,
        name: str,
        namespace: dict[str, Any],
        *,
        bundled: Sequence[str],
        table: str | None = None,
    ) -> None:
        self.name = name
        self._released = parameters.declared(parameters.source_of(name))
        earlier, injected = _history(namespace)
        # A reader's copy may have parameters of its own, and must still run the book's command.
        added = parameters.added(earlier)
        declared = self._released | {k: v for k, v in added.items() if k not in self._released}
        raw = {key: namespace.get(key, each.default) for key, each in declared.items()}
        values = parameters.convert(declared, dict.fromkeys(injected) | raw)
        namespace.update(values)
        self.given = injected | {key for key in values if values[key] != declared[key].default}
        self.catalog = catalog.load(values["catalog_file"])
        self.own = bool(values["data"])
        self._load(values, bundled, table)
        self._load_quality(values.get("quality") or [])
        recorded = {key: values[key] for key in values if key in {*self._released, *self.given}}
        self.parameters: dict[str, Any] = recorded
        for key, each in self._released.items():
            if each.item == "Paths":
                self.parameters[key] = [_public_source(path) for path in values[key]]
            if each.item == "File" and values[key] and (files := _files_at(values[key])):
                self.inputs += [{"name": file.name, "sha256": _sha256(file)} for file in files]
                self.parameters[key] = _public_path(values[key])

    def _load(self, values: Mapping[str, Any], bundled: Sequence[str], table: str | None) -> None:
        self.bundled: dict[str, pd.DataFrame] = {}
        self.reading: Any = None
        self.notices: list[str] = []
        if self.own:
            sources = [_readers.Source.parse(each) for each in values["data"]]
            reading = _readers.collect(sources, values["labels"], table)
            self.reading, self._read, self.inputs = reading, reading.runs, list(reading.inputs)
            self.notices = list(reading.notices)
            possible = self._read.drop(index=self._impossible().row.unique())
            self.runs = possible if len(possible) else self._read
            return
        if values["labels"]:
            raise InputError("--set labels your own runs: name their files with --data.")
        self.bundled = {name: tpsbook.load(name) for name in bundled}
        self.runs = self._read = self.bundled[bundled[0]]
        entries = [datasets.manifest()[name] for name in bundled]
        self.inputs = [{"name": each["file"], "sha256": each["sha256"]} for each in entries]

    def _load_quality(self, paths: Sequence[str]) -> None:
        with warnings.catch_warnings(record=True, action="always") as remarks:
            self.quality = tpsbook.read_quality(paths)
        self.notices += [str(each.message) for each in remarks or []]
        if self.own:
            self.quality = pd.concat([self.reading.quality, self.quality], ignore_index=True)

    @cached_property
    def _findings(self) -> pd.DataFrame:
        return tpsbook.audit(self._read, catalog=self.catalog)

    def _impossible(self) -> pd.DataFrame:
        return self._findings[self._findings.impossible.astype(bool)]

    def _content(self) -> list[object]:
        """What the files came to, for the cache's key."""
        rows = pd.util.hash_pandas_object(self._read).to_numpy()
        digest = hashlib.sha256(rows.tobytes()).hexdigest()
        return [digest, list(self._read), self.notices, self.quality.to_csv()]

    @staticmethod
    def choose(what: str, value: object, options: Iterable[Option]) -> Option:
        """The option that `value` names, in any case; otherwise an error that lists them."""
        known = list(options)
        for same in (str, lambda text: str(text).lower()):
            for option in known:
                if same(option) == same(value):
                    return option
        raise unknown(what, value, known)

    def command(self, without: Iterable[str] = ()) -> str:
        """The `tpsbook run` command that writes this page, less the parameters named."""
        words = ["tpsbook", "run", self.name]
        shown = self.given.intersection(self._released).difference(without)
        for key, value in self.parameters.items():
            if key == "data":
                words += [word for path in value for word in ("--data", path)]
            elif key == "labels":
                words += [word for pair in value.items() for word in ("--set", "=".join(pair))]
            elif key == "catalog_file":
                words += ["--catalog", value] if value else []
            elif key in shown:
                words += ["-p", f"{key}={parameters.as_text(value)}"]
        return shlex.join(words)

    def answer(self, **slots: Any) -> None:
        """Show the short answer, from this chapter's wording in book/_answers, and any doubts.

        The wording can name each parameter, each of `slots`, and `own`.
        """
        wording = (BOOK / "_answers" / f"{self.name}.md.j2").read_text(encoding="utf-8")
        text = _wording.fill(wording, [], {**self.parameters, "own": self.own, **slots})
        doubts = ""
        if self.own and len(self._findings):
            wording = (BOOK / "_answers" / "_doubts.md.j2").read_text(encoding="utf-8")
            impossible = self._impossible()
            found = {"findings": self._findings, "impossible": impossible, "runs": self._read}
            doubts = _wording.fill(wording, [], found)
            text = "" if impossible.row.nunique() == len(self._read) else text
        _prose.answer(text, doubts)

    def calculator(self, **values: Any) -> None:
        """Show this chapter's calculator, from book/_calculators."""
        if not any(isinstance(each, _wording.Absent) for each in values.values()):
            runpy.run_path(str(BOOK / "_calculators" / f"{self.name}.py"))["show"](self, **values)

    def show_audit(self, runs: pd.DataFrame | None = None) -> pd.DataFrame:
        """Show what reading skipped and what the audit doubts, and return the audit's findings."""
        runs = self._read if runs is None or self.own else runs
        if self.notices:
            lines = [f"- {fmt.name(notice)}" for notice in self.notices[:_MOST_NOTICES]]
            if (hidden := len(self.notices) - _MOST_NOTICES) > 0:
                lines.append(f"- And {hidden:,} more, listed in `results.json`.")
            _prose.note("\n".join(lines), title="While reading your files")
        findings = (
            self._findings if runs is self._read else tpsbook.audit(runs, catalog=self.catalog)
        )
        if findings.empty:
            _prose.say("The [audit](../manual/audit.md) finds no reason to doubt these runs.")
            return findings
        by_check = findings.groupby("check", sort=False).agg(
            rows=("row", lambda rows: fmt.join(map(str, rows.unique()))),
            message=("message", "first"),
        )
        _prose.say(
            f"The [audit](../manual/audit.md) doubts {findings.row.nunique():,} of "
            f"{fmt.count(len(runs), 'run')}. Only one of yours that is impossible is set aside."
        )
        _table.table(
            by_check.reset_index(),
            {
                "check": ("Check", lambda check: check.replace("_", " ")),
                "rows": "Rows",
                "message": "Why, for the first of them, and what to do",
            },
            "Findings of the audit. Rows count from 0 in the data download.",
        )
        return findings

    def finish(
        self,
        tables: Mapping[str, pd.DataFrame | None],
        *,
        headline: str,
        by: Sequence[str],
        values: Mapping[str, str],
        met: str | None = None,
    ) -> None:
        """Record the tables of results.json, and show how to write this page again.

        The `headline` table is the chapter's answer: a sweep charts its `values` (column: axis
        title), with a series for each combination of its `by` columns. Where the column `met` is
        false, the row is only the nearest miss.
        """
        _prose.say("This command writes the page that you are reading:")
        _display.show({"text/markdown": f"````bash\n{' '.join(self.command().split())}\n````"})
        if not (folder := os.environ.get(_display.RESULTS_VARIABLE)):
            return
        results = {
            "format": RESULTS_FORMAT,
            "chapter": self.name,
            "parameters": self.parameters,
            "inputs": self.inputs,
            "notices": self.notices,
            "headline": {"table": headline, "by": list(by), "values": dict(values), "met": met},
            "tables": {name: _records(frame) for name, frame in tables.items()},
        }
        text = json.dumps(results, indent=1, ensure_ascii=False, allow_nan=False)
        Path(folder, "results.json").write_bytes(f"{text}\n".encode())
        # The appendix offers the publisher's own file under the dataset's plain name.
        tidy = {f"{name}-tidy": runs for name, runs in self.bundled.items()}
        for name, runs in (tidy or {"runs": self._read}).items():
            Path(folder, f"{name}.csv").write_bytes(_readers.to_csv(runs).encode())


def _history(namespace: Mapping[str, Any]) -> tuple[list[str], set[str]]:
    """The cells that ran before papermill's, and the names it set: it only warns of a wrong one."""
    cells = list(namespace.get("In", []))
    for place in reversed(range(len(cells))):
        if cells[place].startswith("# Parameters\n"):
            return cells[:place], set(re.findall(r"(?m)^(\w+) = ", cells[place]))
    return cells[:-1], set()


def _records(frame: pd.DataFrame | None) -> list[dict[str, Any]]:
    if frame is None or frame.empty:
        return []
    rows = json.loads(frame.to_json(orient="records", double_precision=12))
    return [
        {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in row.items()}
        for row in rows
    ]


def _files_at(value: str) -> list[Path]:
    path = Path(os.path.expanduser(value))  # noqa: PTH111 - pathlib's raises on an unknown user
    if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises on a name that is too long
        return sorted(path.glob("*.json"))
    return [path] if os.path.isfile(path) else []  # noqa: PTH113


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        # Only a GGUF file's header is read, and its weights take minutes to hash.
        if file.suffix.lower() == ".gguf":
            return hashlib.sha256(stream.read(_GGUF_HEADER_BYTES)).hexdigest()
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _public_path(value: str | Path) -> str:
    """A path below the working folder as it is; of any other, the last name."""
    path = Path(value)
    outside = path.is_absolute() or ".." in path.parts or str(value).startswith("~")
    return (path.name or ".") if outside else path.as_posix()


def _public_source(text: str) -> str:
    source = _readers.Source.parse(text)
    return ",".join([_public_path(source.path), *(f"{k}={v}" for k, v in source.labels.items())])
