"""The quantization question: what matched pairs of runs show, and the format to choose."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from tpsbook import fmt, quantization, serving, tables
from tpsbook._core.answer import Answer
from tpsbook._core.columns import Row
from tpsbook._core.questions import quantization as core
from tpsbook._core.serving.limits import checked_limits, chosen_limits, latency_name, slo_of
from tpsbook._errors import InputError, choose
from tpsbook._questions._inputs import Inputs

BUNDLED, TABLE = ["h100-serving", "h100-quantization", "pi5-llamacpp", "jetson-flashhead"], None
SWEPT = ["speedup", "output_tokens_per_s", "gpus"]
_ABOUT_PAIRS = ["baseline", "formats", "workload"]


@dataclass(frozen=True)
class Question:
    """About pairs of runs, if the reader gave runs or chose among pairs; and else about a model."""

    inputs: Inputs

    @cached_property
    def about_pairs(self) -> bool:
        asked, catalog = self.inputs.asked, self.inputs.catalog
        unlisted = asked.hardware and not catalog.device(asked.hardware)
        chosen = any(map(asked.is_set, _ABOUT_PAIRS)) or asked.compare != "precision"
        return bool(self.inputs.own or chosen or unlisted)

    @cached_property
    def datasets(self) -> dict[str, pd.DataFrame]:
        found = self.inputs.bundled or {"runs": self.inputs.runs}
        return {
            name: serving.with_workloads(runs) if tables.kind(runs) == "serving" else runs
            for name, runs in found.items()
        }

    @property
    def runs(self) -> pd.DataFrame:
        """The reader's runs, or the first bundled dataset."""
        return next(iter(self.datasets.values()))

    @cached_property
    def slo(self) -> dict[str, float]:
        """The limits that the runs report. One that the reader set is refused if they do not."""
        if tables.kind(self.runs) != "serving":
            return {}
        serving.verdicts(self.runs, **checked_limits(chosen_limits(self.inputs.asked)))
        return {
            n: ms
            for n, ms in slo_of(self.inputs.asked).items()
            if n in serving.latencies(self.runs)
        }

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The matched pairs of the values that were asked for."""
        asked, catalog = self.inputs.asked, self.inputs.catalog
        compare, baseline, about_bits = asked.compare, asked.baseline, asked.compare == "precision"
        if about_bits and baseline and not self.inputs.own:
            choose("baseline", baseline, pd.concat(self.datasets.values()).precision)
        found = quantization.across(self.datasets, compare, baseline, catalog=catalog)
        if found.empty and (self.inputs.own or not about_bits):  # `pairs` refuses, with the cause
            stating = [runs for runs in self.datasets.values() if compare in runs]
            quantization.pairs([*stating, self.runs][0], compare, baseline, catalog=catalog)
        if not self.inputs.own and compare != "variant":  # FlashHead changes more than the format
            found = found[found.variant != "flashhead"]
        values = [*found.baseline, *found.candidate]
        wanted = found.candidate.isin(
            [choose(compare, each, values) for each in asked.formats or values]
        )
        if asked.formats and not wanted.any():
            raise InputError(
                f"formats names only the baseline. Add {found.candidate.iloc[0]}, say."
            )
        return found[wanted]

    @cached_property
    def workload(self) -> str | None:
        name = self.inputs.asked.workload
        return name and choose("workload", name, self.pairs.workload.dropna())

    @cached_property
    def hardware(self) -> str:
        name, catalog = self.inputs.asked.hardware, self.inputs.catalog
        if not self.about_pairs or catalog.device(name):
            return catalog.known_device(name or core.USUAL_HARDWARE).name
        if name:
            ran = {each.lower(): each for each in self.pairs.hardware}
            return ran.get(name.lower()) or catalog.known_device(name).name
        on_workload = self.pairs.hardware[self.pairs.workload == self.workload]
        return [*on_workload, *self.pairs.hardware, core.USUAL_HARDWARE][0]

    @cached_property
    def selected(self) -> pd.DataFrame:
        """For each candidate, the pairs of that model and hardware that are nearest to the load."""
        asked, pairs, catalog = self.inputs.asked, self.pairs, self.inputs.catalog
        if asked.model:
            pairs = pairs[pairs.model.map(catalog.model) == catalog.known_model(asked.model)]
        loads = quantization.by_load(pairs)
        shortest = next(iter(loads.workload[loads.hardware == self.hardware].dropna()), None)
        return quantization.nearest(
            loads, self.hardware, self.workload or shortest, asked.concurrency
        )

    @cached_property
    def choice(self) -> core.Question | None:
        """The choice of a format, if there is a model and a device that the catalog knows."""
        asked, catalog = self.inputs.asked, self.inputs.catalog
        if self.about_pairs:
            ran = [name for name in self.runs.model.dropna().unique() if catalog.model(name)]
            model = asked.model or (ran[0] if ran and asked.compare == "precision" else None)
            if not (model and catalog.known_model(model) and catalog.device(self.hardware)):
                return None
            asked = asked.with_values(model=model, hardware=self.hardware)
        return core.Question.of(asked, catalog)

    @property
    def options(self) -> list[Row]:
        return self.choice.options if self.choice else []

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The reader's scores, beside their measured speeds, or else estimated ones."""
        expected = pd.DataFrame(self.options, columns=["model", "precision", "light_speedup"])
        expected = expected.set_axis(["model", "candidate", "speedup"], axis=1).assign(
            baseline="bf16"
        )
        speeds, inputs = self.pairs if self.inputs.own else expected, self.inputs
        return quantization.tradeoff(
            inputs.quality, speeds, inputs.asked.compare, catalog=inputs.catalog
        )

    @cached_property
    def unmatched(self) -> pd.DataFrame:
        """The runs that are in no pair, in the datasets that have one."""
        asked, names = (
            self.inputs.asked,
            list(self.pairs.dataset.unique()) or list(self.datasets)[:1],
        )
        left = [
            quantization.unmatched(
                self.datasets[name], asked.compare, asked.baseline, catalog=self.inputs.catalog
            )
            for name in names
        ]
        return pd.concat(left, keys=names, names=["dataset", "row"]).reset_index()

    def answer(self) -> Answer:
        scores = [self._on_scores()] if len(self.inputs.quality) else []
        wanted = self.inputs.asked.model or not self.about_pairs or self.selected.empty
        advice = self.choice.answer() if self.choice and wanted else None
        measured = [self._on_load(), *self._on_pairs()] if self.about_pairs else []
        if self.inputs.asked.compare != "precision":  # a regression is what matters most
            measured = [*measured[1:], measured[0]]
        if advice:
            paragraphs = [advice.text, " ".join(filter(None, measured)), *scores]
            return replace(advice, text="\n\n".join(filter(None, paragraphs)))
        rows = self.selected.to_dict("records")
        return Answer.of([measured, scores], rows[0] if rows else None, rows, [self._on_failures()])

    def _side(self, value: str) -> str:
        compare = self.inputs.asked.compare
        return fmt.precision(value) if compare == "precision" else f"{compare}={value}"

    def _on_load(self) -> str:
        if self.selected.empty:
            return f"No pair of these runs is of that model and those formats on {self.hardware}."
        row = self.selected.iloc[0]
        here = self.pairs[
            (self.pairs.hardware == row.hardware) & (self.pairs.candidate == row.candidate)
        ]
        models = (
            [self.inputs.catalog.known_model(self.inputs.asked.model).name]
            if self.inputs.asked.model
            else here.model.dropna().unique()
        )
        where = (
            [f"for {fmt.join(models) if len(models) < 3 else f'{len(models)} models'}"]
            if len(models)
            else []
        )
        where += [] if row.hardware == "as measured" else [f"on {row.hardware}"]
        if pd.notna(row.concurrency):
            nearest = (
                "" if row.concurrency == self.inputs.asked.concurrency else " (the nearest load)"
            )
            where.append(f"with {fmt.count(row.concurrency, 'user')}{nearest}")
        where += (
            [f"on {row.workload}"]
            if pd.notna(row.workload) and row.workload != "unknown lengths"
            else []
        )
        return (
            f"{' '.join(['Measured', *where])}, "
            f"{self._side(row.candidate)} gives {fmt.times(row.speedup)} the "
            f"{'prefill ' if 'prefill' in row.metric else ''}speed of {self._side(row.baseline)} "
            f"({fmt.count(row.pairs, 'pair')})."
        )

    def _on_pairs(self) -> list[str]:
        """The median change and the worst one, on the hardware that the answer is about."""
        pairs = self.pairs if self.inputs.own else self.pairs[self.pairs.hardware == self.hardware]
        if pairs.empty:
            return []
        median = (
            f"Over all {len(pairs):,} pairs, "
            f"the median speed is {fmt.times(pairs.speedup.median())} the baseline's."
        )
        said = [median] if len(pairs) > 1 else []
        if not (pairs.worse_pct > 0).any():
            return [*said, "No speed or latency gets worse."]
        row = pairs.loc[pairs.worse_pct.idxmax()]
        users = f" with {fmt.count(row.concurrency, 'user')}" if pd.notna(row.concurrency) else ""
        unit = " ms" if row.worst_metric.endswith("_ms") else ""
        noise = ", within the noise of the repeats" if row.worse_pct <= row.noise_pct else ""
        return [
            f"The worst change from {self._side(row.baseline)} to "
            f"{self._side(row.candidate)} is in "
            f"{latency_name(row.worst_metric)}, "
            f"which goes from {fmt.number(row.worst_baseline_value)} to "
            f"{fmt.number(row.worst_value)}{unit}{users}{noise}.",
            *said,
        ]

    def _on_failures(self) -> str:
        failed = (
            self.unmatched.reason.str.contains("fail|collapsed").sum() if self.inputs.own else 0
        )
        return (
            f"{fmt.count(failed, 'run')} failed or collapsed, and could not be compared."
            if failed
            else ""
        )

    def _on_scores(self) -> str:
        if (lost := self.scores.dropna(subset="loss_pct")).empty:
            return ""
        row = lost.loc[lost.loss_pct.idxmax()]
        speed = f" at {fmt.times(row.speedup)} the speed" if pd.notna(row.speedup) else ""
        noise = (
            ", which is within their noise"
            if pd.notna(row.within_noise) and row.within_noise
            else ""
        )
        return (
            f"In your scores the largest loss is {fmt.percent(row.loss_pct / 100)} "
            f"({row.metric} on "
            f"{row.task}), with {self._side(row.candidate)}{speed}{noise}."
        )


def question(inputs: Inputs) -> Question:
    """The question, once every parameter has been found good."""
    posed = Question(inputs)
    _ = posed.choice, posed.workload, posed.about_pairs and posed.pairs
    _ = chosen_limits(inputs.asked) and posed.slo
    return posed
