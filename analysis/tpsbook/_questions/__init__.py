"""Each chapter's question, with whatever the reader's files add to it.

Each module is named for its chapter. It says which datasets are `BUNDLED`, which `TABLE` it reads,
which figures of its answer a sweep draws (`SWEPT`), and how to pose the `question`.
"""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pandas as pd

from tpsbook import fmt
from tpsbook._core import parameters
from tpsbook._core.answer import Answer
from tpsbook._errors import InputError
from tpsbook._questions._inputs import Inputs


def ask(chapter: str, /, **values: Any) -> Answer:
    """The answer of a chapter, with any of its parameters, as its page would give it.

    >>> answer = ask("edge", device="RTX 4090", model="Qwen3-8B")
    >>> answer.best["fits_in_memory"], answer.text.split(",")[0]
    (True, 'On the RTX 4090')
    """
    asked = parameters.Asked.of(chapter, values)
    posed = module_of(chapter)
    inputs = Inputs(asked, posed.BUNDLED, posed.TABLE)
    return answer(posed.question(inputs), inputs)


def module_of(chapter: str) -> Any:
    if not find_spec(f"{__name__}.{chapter}"):
        raise InputError(
            f"The chapter {chapter} has no question to ask. Use: tpsbook run {chapter}"
        )
    return import_module(f"{__name__}.{chapter}")


def answer(question: Any, inputs: Inputs) -> Answer:
    """The question's answer, with its options as a frame, and the audit's doubts about the runs."""
    found, doubts = question.answer(), _audited(inputs)
    if inputs.own and len(inputs.impossible) == len(inputs.read):
        found = Answer("", None, [], [])
    return replace(
        found,
        text="\n\n".join(filter(None, [found.text, " ".join(doubts)])),
        options=pd.DataFrame(found.options),
        warnings=[*found.warnings, *doubts, *inputs.notices],
    )


def _audited(inputs: Inputs) -> list[str]:
    if not inputs.own:
        return []
    runs, gone = len(inputs.read), inputs.impossible
    doubted = inputs.findings[~inputs.findings.row.isin(gone.row)]
    doubts = []
    if len(gone) == runs:
        doubts.append(f"These runs cannot be right, so they give no answer. {gone.message.iloc[0]}")
    elif len(gone):
        share = f"{len(gone):,} of {fmt.count(runs, 'run')}"
        doubts.append(f"Set aside as impossible: {share}. {gone.message.iloc[0]}")
    if len(doubted):
        share = "this run" if runs == 1 else f"{doubted.row.nunique():,} of {runs:,} runs"
        doubts.append(f"The audit doubts {share}. {doubted.message.iloc[0]}")
    return doubts
