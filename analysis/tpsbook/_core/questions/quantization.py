"""Which number format, for this model on this hardware?"""

from dataclasses import dataclass
from functools import cached_property

from tpsbook import fmt
from tpsbook._core.answer import Answer, caveats, first, interval
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.names import editions
from tpsbook._core.columns import Row
from tpsbook._core.parameters import Asked
from tpsbook._core.quantization.advice import advised
from tpsbook._core.quantization.options import Case
from tpsbook._core.quantization.quality import loss, tested
from tpsbook._core.serving.traffic import lengths_in_words

USUAL_MODEL, USUAL_HARDWARE = "Qwen3-8B", "H100"  # those of the first bundled runs


@dataclass(frozen=True)
class Question:
    """The `case` to choose a format for."""

    case: Case

    @classmethod
    def of(cls, asked: Asked, catalog: Catalog) -> "Question":
        named = asked.model or USUAL_MODEL
        device = catalog.known_device(asked.hardware or USUAL_HARDWARE)
        if on_sale := editions(device):
            device = catalog.known_device(on_sale[0])
        load = asked.concurrency, asked.input_tokens, asked.output_tokens
        return cls(
            Case(named, catalog.known_model(named), device, *load, asked.small_cache, catalog)
        )

    @cached_property
    def options(self) -> list[Row]:
        """Each format, the widest first."""
        return advised(self.case.options(), self.case.users, self.case.device)

    def answer(self) -> Answer:
        case = self.case
        options = sorted(
            self.options, key=lambda row: (not row["recommended"], not row["alternative"])
        )
        subject = f"{case.model.name} on {case.device.name}"
        if not options:
            lack = fmt.join(case.missing_facts())
            return Answer.of(
                [[f"To choose a format for {subject}, the catalog needs {lack}."]], None, []
            )
        if not (best := options[0])["recommended"]:
            least = min(row["size_gb"] for row in options if row["precision"] != "q2_k")
            lack = f"the smallest takes {fmt.number(least)} GB before its cache"
            advice = "Choose a smaller model, shorter requests or more memory."
            return Answer.of(
                [[f"No format of usable quality fits {subject}: {lack}.", advice]], None, options
            )
        load = (
            f"{fmt.count(case.users, 'user')}, "
            f"{lengths_in_words(case.input_tokens, case.output_tokens)}"
        )
        cache = " and an 8-bit cache" if case.small_cache else ""
        choice = [
            f"For {subject}, with {load}{cache}, use {fmt.precision(best['precision'])}.",
            f"{best['reason']}.",
            f"It takes {_size(best)}, "
            f"and gives {_speed(best)} {interval(best, 'output_tokens_per_s')}.",
            f"In tests of {tested(best)} it cost {loss(best)}." if best["quality_models"] else "",
        ]
        basis = f"These are estimates for a typical installation of {best['engine']}."
        doubts = [self._on_load(best), _on_quality(best), caveats(best)]
        return Answer.of([choice, [_alternative(options), basis]], best, options, doubts)

    def _on_load(self, best: Row) -> str:
        case = self.case
        if best["concurrency"] < case.users:
            return (
                "llama.cpp is estimated only for one user at a time, "
                f"not for {case.users:,} at once."
            )
        room = best["kv_tokens"] // (case.input_tokens + case.output_tokens)
        waiting = "so the others wait: the sizing chapter plans a fleet"
        return f"Its cache holds {room:,.0f} such requests, {waiting}." if room < case.users else ""


def _size(row: Row) -> str:
    gpus = f" on {fmt.count(row['gpus'], 'GPU')}" if row["engine"] == "vLLM" else ""
    return f"{fmt.number(row['size_gb'])} GB{gpus}"


def _speed(row: Row) -> str:
    whose = "for one user" if row["concurrency"] == 1 else "in all"
    return f"{fmt.number(row['output_tokens_per_s'])} tokens/s {whose}"


def _alternative(options: list[Row]) -> str:
    if not (row := first(row for row in options if row["alternative"])):
        return ""
    cost = f", and cost {loss(row)} in tests" if row["quality_models"] else ""
    name = fmt.precision(row["precision"])
    return f"The alternative, {name}, takes {_size(row)}, gives {_speed(row)}{cost}."


def _on_quality(row: Row) -> str:
    caveat = row["quality_caveat"]
    return f"The cost in quality rests only on models {caveat}." if caveat else ""
