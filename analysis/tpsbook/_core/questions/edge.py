"""What runs on this device, and how fast?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import isnan

from tpsbook import fmt
from tpsbook._core import physics
from tpsbook._core.answer import Answer, caveats, distinct, first, in_gib, interval
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.formats import number_format
from tpsbook._core.columns import Row
from tpsbook._core.edge.files import SIZES, described, with_bandwidth
from tpsbook._core.edge.installation import Installation
from tpsbook._core.edge.needs import Needs
from tpsbook._core.edge.work import work
from tpsbook._core.parameters import Asked
from tpsbook._core.serving.traffic import lengths_in_words
from tpsbook._core.values import stated

USUAL_DEVICE = "Raspberry Pi 5"
POPULAR = """Llama-3.2-1B Llama-3.2-3B gemma-3-4b Llama-3.1-8B gemma-3-12b Qwen3-14B gpt-oss-20b
gemma-3-27b Qwen3-30B-A3B Qwen3-32B Llama-3.3-70B gpt-oss-120b Qwen3-235B-A22B"""
_UNSTATED = dict.fromkeys(["variant", "engine", "backend", "flash_attention", "threads"])


@dataclass(frozen=True)
class Question:
    """Whether the reader's `file` meets the `needs` on a device, or else which `candidates` do.

    `predict` gives rows of the edge table their predictions. The file is always predicted, but the
    answer is about it only if it `was_asked`.
    """

    device: str
    file: Row
    was_asked: bool
    candidates: list[Row]
    needs: Needs
    predict: Callable[[list[Row]], list[Row]]
    catalog: Catalog
    whose: str = "widely used file"
    basis: str = "This is an estimate for a typical installation."

    @classmethod
    def of(cls, asked: Asked, catalog: Catalog) -> "Question":
        """The question for a typical installation of a device in the catalog."""
        device = with_bandwidth(asked.device or USUAL_DEVICE, catalog).name
        own_format = catalog.known_model(asked.model).precision if asked.model else None
        precision = number_format(asked.precision or own_format or "q4_k_m").name
        where = {"device": device, "kv_precision": asked.kv_precision}

        def predict(configs: list[Row]) -> list[Row]:
            files = described([_UNSTATED | each for each in configs], catalog)
            found = Installation().predict(work(files)).rows()
            plain = (
                {k: v for k, v in each.items() if k not in ("stored", "listed")} for each in files
            )
            return [each | row for each, row in zip(plain, found, strict=True)]

        return cls(
            device=device,
            file=where | file_of(asked) | {"precision": precision},
            was_asked=is_about_a_file(asked),
            candidates=[where | each for each in popular(asked.precision and precision)],
            needs=needs_of(asked),
            predict=predict,
            catalog=catalog,
        )

    def judged(self, configs: list[Row], **changes: object) -> list[Row]:
        """Those files' predictions for this exchange, the largest that will do first."""
        exchange = {"prompt_tokens": self.needs.prompt_tokens, "depth_tokens": 0}
        exchange["output_tokens"] = self.needs.output_tokens
        rows = self.predict([each | exchange | changes for each in configs]) if configs else []
        return self.needs.ranked([self._named(row) for row in rows], self.catalog)

    @cached_property
    def prediction(self) -> Row:
        return self.judged([self.file])[0] | {"choice": "your model"}

    @cached_property
    def plan(self) -> list[Row]:
        return [row | {"choice": "candidate"} for row in self.judged(self.candidates)]

    def answer(self) -> Answer:
        needs, largest = self.needs, first(row for row in self.plan if row["meets"])
        top = self.prediction if self.was_asked else self.plan[0]
        setting = (
            f"On the {self.device}, "
            f"with {lengths_in_words(needs.prompt_tokens, needs.output_tokens)}"
        )
        budget = f" within {fmt.number(needs.memory_gb)} GB" if needs.memory_gb else ""
        need = f"{fmt.number(needs.min_tokens_per_s)} tokens/s{budget}"
        among = f"of {fmt.count(len(self.plan), self.whose)}"
        if self.was_asked:
            opening = [f"{setting}, {top['file']} {self._fate(top)}"]
        elif largest:
            opening = [f"{setting}, the largest {among} to reach {need} is {top['file']}."]
            opening.append(f"It {self._fate(top)}")
        else:
            opening = [f"{setting}, none {among} reaches {need}."]
            opening.append(f"The nearest miss, {top['file']}, {self._fate(top)}")
        after = (
            "Size is no measure of quality: test it on your own task."
            if top["meets"] and not self.was_asked
            else ""
        )
        if self.was_asked and not top["meets"] and largest:
            speed = fmt.number(largest["answer_tokens_per_s"])
            after = (
                f"The largest {among} to reach {need} is {largest['file']}, at {speed} tokens/s."
            )
        options = [top, *self.plan] if self.was_asked else self.plan
        doubts = [caveats(top) if top["limit"] in (None, "speed") else "", self._on_edition(top)]
        return Answer.of(
            [opening, [after, self.basis]], top if top["meets"] else None, options, doubts
        )

    def _named(self, row: Row) -> Row:
        """With words for its file, and the waits for the first token and for the rest."""
        given = stated(row)
        name = given.get("model", f"a dense {fmt.number(row['params_b'])}B model")
        if str(name).lower().endswith((".json", ".gguf")) or "/" in name:
            name = getattr(self.catalog.model(name), "name", name)
        label = fmt.precision(given.get("precision", "an unnamed format"))
        variant = f" with {row['variant']}" if given.get("variant", "plain") != "plain" else ""
        reading = row["prompt_tokens"] / row["prefill_tokens_per_s"] if row["prompt_tokens"] else 0
        return row | {
            "model": name if "model" in given else None,
            "name": name,
            "format": label,
            "file": f"{name} as {label}{variant}",
            "system": given.get("system", row["device"]),
            "first_token_s": reading,
            "answer_s": row["output_tokens"] / row["answer_tokens_per_s"],
        }

    def _fate(self, row: Row) -> str:
        """What becomes of a file, as the rest of a sentence about it."""
        if row["limit"] == "format":
            return "does not run: that format has no kernels there. Try Q4_K_M."
        if row["limit"] == "context":
            return "runs out of context: that is more than the model's window holds."
        if row["limit"] == "memory":
            return self._lack(row)
        usable = "" if isnan(row["usable_gb"]) else f" of the {fmt.number(row['usable_gb'])} usable"
        usable += in_gib(row["usable_gb"], self.catalog.device(row["device"]))
        short = (
            f", short of the {fmt.number(self.needs.min_tokens_per_s)} needed"
            if row["limit"]
            else ""
        )
        waits = (
            f" The first token comes after {fmt.duration(row['first_token_s'])}, "
            "and the last after "
            f"{fmt.duration(row['e2e_s'])}."
            if row["first_token_s"] > 0
            else ""
        )
        return f"needs {fmt.number(row['memory_gb'])} GB{usable}, and {_pace(row)}{short}.{waits}"

    def _lack(self, row: Row) -> str:
        budget = self.needs.memory_gb
        if budget and row["need_gb"] > budget:
            need, most = distinct(row["need_gb"], budget)
            return f"is over the budget of {most} GB: its weights and cache take {need}."
        verdict = "does not fit" if row["memory"] == "too large" else "is not known to fit"
        if isnan(row["usable_gb"]):
            return (
                f"{verdict}: it needs {fmt.number(row['memory_gb'])} GB, "
                "more than has been seen to "
                "run there. Set memory_gb to what the device can spare."
            )
        need, usable = distinct(row["memory_gb"], row["usable_gb"])
        reason = in_gib(row["usable_gb"], self.catalog.device(row["device"]))
        lack = f"{verdict}: it needs {need} GB, and {usable} GB are usable{reason}."
        if row["offload_tokens_per_s"] > 0:
            speed, share = (
                fmt.number(row["offload_tokens_per_s"], 2),
                fmt.percent(row["offloaded_share"]),
            )
            return f"{lack} With {share} of it on a desktop CPU, expect roughly {speed} tokens/s."
        return lack if row["memory"] == "too large" else f"{lack} Given room, it {_pace(row)}."

    def _on_edition(self, row: Row) -> str:
        sheet = self.catalog.device(row["device"])
        if not sheet or sheet.memory_gb or not sheet.memory_sizes or self.needs.memory_gb:
            return ""
        sizes = sheet.memory_sizes.split(";")
        return (
            f"Its memory is taken to be {sizes[0]} GB: add yours to the name, "
            f"as in {sheet.name} {sizes[-1]}GB."
        )


def needs_of(asked: Asked) -> Needs:
    physics.kv_bits(asked.kv_precision)  # refuses an unknown one
    return Needs(asked.prompt_tokens, asked.output_tokens, asked.min_tokens_per_s, asked.memory_gb)


def file_of(asked: Asked) -> Row:
    sizes = dict.fromkeys(SIZES) | {"params_b": None if asked.model else asked.params_b}
    return sizes | {"model": asked.model}


def is_about_a_file(asked: Asked) -> bool:
    return bool(asked.model) or "params_b" in asked.given


def popular(precision: str | None) -> list[Row]:
    formats = [precision] if precision else ["q4_k_m", "q8_0"]
    return [{"model": model, "precision": each} for model in POPULAR.split() for each in formats]


def _pace(row: Row) -> str:
    speed = "answer_tokens_per_s"
    return f"answers at {fmt.number(row[speed])} tokens/s {interval(row, speed)}"
