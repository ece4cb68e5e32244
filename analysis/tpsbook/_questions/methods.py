"""The methods question, with a verdict on the reader's runs and a plan at their speed."""

from dataclasses import dataclass, field, replace

import pandas as pd

from tpsbook import finetune, fmt
from tpsbook._core.answer import Answer, interval
from tpsbook._core.questions import methods
from tpsbook._questions._inputs import Inputs
from tpsbook.finetune._estimate import installation

BUNDLED, TABLE = ["h100-finetuning", "fms-acceleration", "llm-foundry"], "finetune"
SWEPT = ["hours", "usd", "gpus", "peak_memory_gb"]
_VERDICTS = {"slow": "slower than this hardware should be", "fast": "faster than expected"}


@dataclass(frozen=True)
class Question(methods.Question):
    """With the reader's `runs` that state their method and GPUs, and the `verdicts` on them."""

    runs: pd.DataFrame | None = None
    verdicts: pd.DataFrame = field(default_factory=pd.DataFrame)

    def answer(self) -> Answer:
        found = super().answer()
        if self.runs is None:
            return found
        return replace(found, text=f"{_verdict(self.verdicts)}\n\n{found.text}")


def question(inputs: Inputs) -> methods.Question:
    if not inputs.own:
        return Question.of(inputs.asked, inputs.catalog)
    catalog, runs = inputs.catalog, inputs.runs.dropna(subset=["method", "gpus"])
    verdicts = judged(inputs.runs, inputs)
    asked = inputs.asked
    if len(verdicts):
        usual = verdicts[["model", "gpu", "seq_len"]].mode().iloc[0]
        asked = asked.unless_given(model=usual.model, gpu=[usual.gpu], seq_len=round(usual.seq_len))
    posed = Question.of(asked, catalog, installation(runs, catalog))
    return Question(**vars(posed) | {"runs": runs, "verdicts": verdicts})


def judged(runs: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """The runs that can be judged, with their verdicts, the furthest below its estimate first."""
    verdicts = finetune.verdicts(runs, inputs.catalog)
    return runs.loc[verdicts.index].assign(**verdicts).sort_values("ratio", kind="stable")


def _verdict(verdicts: pd.DataFrame) -> str:
    if verdicts.empty:
        return (
            "Your runs could not be judged: each needs a speed, its sizes, a method, and a model "
            "and a GPU that the catalog has."
        )
    run = verdicts.iloc[0].to_dict()
    which = (
        "Your run"
        if len(verdicts) == 1
        else f"Of your {len(verdicts):,} runs, the one that does worst against its estimate"
    )
    causes = f" Likely causes: {'; '.join(run['causes'].split('; ')[:3])}." if run["causes"] else ""
    return (
        f"{which}, {run['model']} on {run['gpus']:.0f} × {run['gpu']} at "
        f"{fmt.number(run['tokens_per_s'])} "
        f"tokens/s, is {_VERDICTS.get(run['verdict'], 'normal')}. A typical installation gives "
        f"{fmt.number(run['expected_tokens_per_s'])} "
        f"{interval(run, 'expected_tokens_per_s')}.{causes}"
    )
