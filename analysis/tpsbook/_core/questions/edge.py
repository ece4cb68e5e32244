"""What runs on this device, and how fast?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import nan

from tpsbook import fmt
from tpsbook._core import physics
from tpsbook._core.answer import Answer, caveats
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.entries import Device
from tpsbook._core.catalog.formats import number_format, weight_bits
from tpsbook._core.columns import Row
from tpsbook._core.edge.files import (
    MACHINE,
    SIZES,
    check_cards,
    described,
    own_format,
    with_bandwidth,
)
from tpsbook._core.edge.installation import Installation
from tpsbook._core.edge.needs import Needs
from tpsbook._core.edge.work import work
from tpsbook._core.parameters import Asked
from tpsbook._core.questions.edge_text import Sentences
from tpsbook._core.values import stated
from tpsbook._stats import ENDS

USUAL_DEVICE = "Raspberry Pi 5"
POPULAR = """Llama-3.2-1B Llama-3.2-3B Qwen3.5-4B gemma-4-E4B LFM2.5-8B-A1B Qwen3.5-9B gemma-4-12B
gpt-oss-20b gemma-4-26B-A4B Qwen3.6-27B gemma-4-31B Qwen3.6-35B-A3B Llama-3.3-70B gpt-oss-120b
Qwen3.5-122B-A10B"""
# Chosen: a file is at ease with this many times the speed, in this share of the memory. More bits
# than these gain little quality.
_AMPLE_SPEED, _AMPLE_ROOM, _AMPLE_BITS = 3, 0.9, 6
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
        own = asked.model and own_format(asked.model, catalog.known_model(asked.model))
        precision = number_format(asked.precision or own or "q4_k_m").name
        where = {"device": device, "kv_precision": asked.kv_precision}
        where |= machine_of(asked, catalog.known_device(device))

        def predict(configs: list[Row]) -> list[Row]:
            files = described([_UNSTATED | each for each in configs], catalog)
            found = Installation().predict(work(files)).rows()
            for file in files:
                del file["stored"], file["listed"]
            return [file | row for file, row in zip(files, found, strict=True)]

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
        named = [self._named(self._with_offload(row)) for row in rows]
        return self.needs.ranked(named, self.catalog)

    @cached_property
    def prediction(self) -> Row:
        return self.judged([self.file])[0] | {"choice": "your model"}

    @cached_property
    def plan(self) -> list[Row]:
        """The candidates, led by a place to start: the largest with speed and memory to spare."""
        rows = [row | {"choice": "candidate"} for row in self.judged(self.candidates)]
        start = max(rows, key=self._ease, default=None)
        return sorted(rows, key=lambda row: row is not start)

    def answer(self) -> Answer:
        top = self.prediction if self.was_asked else self.plan[0]
        words = Sentences(self.device, self.needs, self.catalog, self.whose)
        is_one_file = self.was_asked or len(self.plan) == 1
        paragraphs = words.about(top, self.plan) if is_one_file else words.survey(self.plan)
        paragraphs[-1].append(self.basis)
        doubts = [caveats(top) if top["limit"] in (None, "speed") else "", words.on_edition(top)]
        options = [top, *self.plan] if self.was_asked else self.plan
        return Answer.of(paragraphs, top if top["meets"] else None, options, doubts)

    def _ease(self, row: Row) -> tuple:
        """The greater, the better a file is to start with."""
        if not row["meets"]:
            return ()
        quick = row["answer_tokens_per_s_low"] >= _AMPLE_SPEED * self.needs.min_tokens_per_s
        roomy = row["need_gb"] <= _AMPLE_ROOM * row["safe_gb"]
        narrow = not weight_bits(row["precision"]) > _AMPLE_BITS
        return not row["offloaded"], quick and roomy, quick and roomy and narrow

    def _with_offload(self, row: Row) -> Row:
        """A file that the cards cannot hold, at its speeds with the rest on the host."""
        if self.needs.memory_gb or not row["offload_tokens_per_s"] > 0:
            return row
        speeds = {f"answer_tokens_per_s{end}": row[f"offload_tokens_per_s{end}"] for end in ENDS}
        speeds["prefill_tokens_per_s"] = row["offload_prefill_tokens_per_s"]
        waits = dict.fromkeys(["e2e_s_low", "e2e_s_high"], nan)
        waits["e2e_s"] = row["prompt_tokens"] / speeds["prefill_tokens_per_s"]
        waits["e2e_s"] += row["output_tokens"] / speeds["answer_tokens_per_s"]
        return row | speeds | waits | {"offloaded": True}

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
            "offloaded": row.get("offloaded", False),
            "format": label,
            "file": f"{name} as {label}{variant}",
            "system": given.get("system", row["device"]),
            "first_token_s": reading,
            "answer_s": row["output_tokens"] / row["answer_tokens_per_s"],
        }


def needs_of(asked: Asked) -> Needs:
    physics.kv_bits(asked.kv_precision)  # refuses an unknown one
    return Needs(asked.prompt_tokens, asked.output_tokens, asked.min_tokens_per_s, asked.memory_gb)


def machine_of(asked: Asked, device: Device | None) -> Row:
    if device:
        check_cards(device, asked.gpus or 1)
    return stated({name: getattr(asked, name) for name in MACHINE})


def file_of(asked: Asked) -> Row:
    sizes = dict.fromkeys(SIZES) | {"params_b": None if asked.model else asked.params_b}
    return sizes | {"model": asked.model}


def is_about_a_file(asked: Asked) -> bool:
    return bool(asked.model) or "params_b" in asked.given


def popular(precision: str | None) -> list[Row]:
    formats = [precision] if precision else ["q4_k_m", "q8_0"]
    return [{"model": model, "precision": each} for model in POPULAR.split() for each in formats]
