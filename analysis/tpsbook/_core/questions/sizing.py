"""Which GPUs, and how many, for a model and its traffic?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import ceil, inf, isnan
from typing import Any

from tpsbook import fmt
from tpsbook._core.answer import Answer, caveats, first
from tpsbook._core.catalog import Catalog
from tpsbook._core.catalog.entries import Model
from tpsbook._core.columns import Columns, Row
from tpsbook._core.parameters import Asked
from tpsbook._core.prices import Prices
from tpsbook._core.serving import fleet
from tpsbook._core.serving.capacity import at_level, capacity
from tpsbook._core.serving.evidence import Evidence
from tpsbook._core.serving.installation import Installation, caveats_at, install
from tpsbook._core.serving.limits import latency_name, slo_name, slo_of
from tpsbook._core.serving.traffic import (
    LENGTHS,
    SETTLED_REQUESTS,
    Traffic,
    bundled_trace,
    lengths_in_words,
    like_chat,
    load_in_words,
    trace_rate,
)
from tpsbook._errors import InputError

_USUAL_RATE = 20
_SETTINGS = ["engine", "kv_precision", "max_sequences", "token_budget"]
_DEAREST = 4  # chosen: a fleet that costs more times the best is no alternative


@dataclass(frozen=True)
class Question:
    """The `candidates` for a replica, each to serve `target` of the `traffic` within the `slo`."""

    model: Model
    candidates: list[Row]
    traffic: Traffic
    target: float
    slo: dict[str, float]
    prices: Prices
    headroom: float
    prune: bool
    catalog: Catalog
    evidence: Evidence | None
    notices: list[str]

    @classmethod
    def of(
        cls,
        asked: Asked,
        catalog: Catalog,
        trace: Columns | None = None,
        evidence: Evidence | None = None,
    ) -> "Question":
        """A `trace` from a file and the `evidence` of a reader's runs are worked out outside."""
        traffic, target = _load(asked, trace)
        own_prices = asked.prices if "prices" in asked.given else {}
        gpu = asked.unless_given(gpu=list(own_prices or asked.gpu)).gpu
        kinds = list(dict.fromkeys(catalog.known_device(name).name for name in gpu))
        examples = "prices" not in asked.given
        prices = Prices.of(kinds, catalog, own_prices, asked.usd_per_gpu_hour, examples)
        if own_prices and prices.unpriced:
            raise InputError(f"prices has none for {fmt.join(prices.unpriced)}.")
        slo, settings = slo_of(asked), {name: getattr(asked, name) for name in _SETTINGS}
        candidates, notices = fleet.candidates(
            asked.model, kinds, traffic, asked.precision, asked.gpus, catalog, settings
        )
        if traffic.trace is not None and len(traffic.trace) < SETTLED_REQUESTS:
            notices.append("So short a trace says little about a p99.")
        return cls(
            model=catalog.known_model(asked.model),
            candidates=candidates,
            traffic=traffic,
            target=target,
            slo=slo,
            prices=prices,
            headroom=asked.headroom,
            prune=not asked.gpus,
            catalog=catalog,
            evidence=evidence,
            notices=notices,
        )

    @cached_property
    def fleets(self) -> list[Row]:
        """A fleet of each replica that fits and is worth trying, the best first."""
        return [[], *self.rankings()][-1]

    def rankings(self) -> Iterator[list[Row]]:
        """The fleets so far, after each replica that is simulated."""
        fitting, held = [each for each in self.candidates if each["fits_in_memory"]], []
        for replica in fleet.searched(fitting, self._capacity, self.prune):
            held.append(self._described(replica))
            yield fleet.ranked(held, self.target, self.prices.comparable, self.headroom)

    def variant(self, replica: Row, traffic: Traffic | None = None, **changes: Any) -> Row:
        """The fleet that a replica would need with other settings or other traffic."""
        changed = replica | changes | {"model": self.candidates[0]["model"]}
        held = changed | self._capacity(changed, traffic)
        price = self.prices.comparable.get(held["gpu"])
        return self._described(fleet.fleet(held, self.target, price, self.headroom), traffic)

    def replayed(self, replica: Row, requests: Any) -> Row:
        """The fleet that a replica would need for a trace."""
        return self.variant(replica, Traffic.of(Columns(requests), self.traffic.prefix_share))

    def at(self, replica: Row, level: float) -> Row:
        """The estimate for one replica at a level of this traffic."""
        level = ceil(level) if self.traffic.load == "concurrency" else level
        return {"level": level} | at_level(self._installed(replica), self.traffic, level)

    def bursty(self, replica: Row) -> Traffic:
        """The question's trace, or else the recorded chat service's at its mean lengths."""
        if self.traffic.trace is not None:
            return self.traffic
        longest = min(self.model.context_window or inf, replica["kv_capacity_tokens"])
        return _like_chat(self.traffic, longest)

    def answer(self) -> Answer:
        meeting = [each for each in self.fleets if each["meets_slo"]]
        if not meeting:
            return Answer.of([self._why_none(self.fleets)], None, self.fleets, self.notices)
        bill = "usd_per_hour" if self.prices.comparable else "total_gpus"
        options = [each for each in meeting if each[bill] <= _DEAREST * meeting[0][bill]]
        best = options[0] | self._doubts_of(options[0])
        paragraphs = [self._choice(best), self._rival(best, options), self._certainty(best)]
        doubts = [self._on_bursts(best), caveats(best), *self.notices]
        return Answer.of(paragraphs, best, options, doubts)

    def _installed(self, replica: Row, traffic: Traffic | None = None) -> Installation:
        stated = {"model": self.candidates[0]["model"], "kv_capacity_tokens": None}
        row = replica | stated | fleet.lengths(traffic or self.traffic)
        return install(row, self.catalog, self.evidence)

    def _capacity(self, replica: Row, traffic: Traffic | None = None) -> Row:
        installation = self._installed(replica, traffic)
        return _remembered(installation, traffic or self.traffic, tuple(self.slo.items()))

    def _described(self, row: Row, traffic: Traffic | None = None) -> Row:
        name = f"{row['gpus']} × {row['gpu']}, {fmt.precision(row['precision'])}"
        room = row["kv_capacity_tokens"] // (traffic or self.traffic).longest
        return row | {"model": self.model.name, "name": name, "room": room}

    def _doubts_of(self, best: Row) -> Row:
        """The question as it was put, and what could make its answer wrong."""
        installation, traffic = self._installed(best), self.traffic
        load = installation.load(fleet.lengths(traffic) | {traffic.load: max(1, best["level"])})
        asked = fleet.lengths(traffic) | {traffic.load: self.target}
        found = asked | caveats_at(installation, load)
        if traffic.trace is None and traffic.load == "request_rate":
            found["total_gpus_bursty"] = self.variant(best, self.bursty(best))["total_gpus"]
        return found

    def _subject(self) -> str:
        traffic = self.traffic
        lengths = lengths_in_words(traffic.input_tokens, traffic.output_tokens)
        source = "" if traffic.trace is None else "the trace's mean of "
        cached = f", {fmt.percent(traffic.prefix_share)} of each prompt cached"
        return (
            f"{self.model.name} at {load_in_words(self.target, traffic.load)}, "
            f"with {source}{lengths}{cached if traffic.prefix_share else ''}"
        )

    def _choice(self, best: Row) -> list[str]:
        shape = f"{fmt.count(best['replicas'], 'replica')} of {fmt.count(best['gpus'], 'GPU')}"
        cost = f"With no price for {fmt.join(self.prices.unpriced)}, the fewest GPUs win."
        if self.prices.comparable:
            price = self.prices.in_words(best["gpu"])
            cost = f"That is {fmt.usd(best['usd_per_hour'])} an hour, {price}."
        return [
            f"For {self._subject()}, rent {_fleet_name(best)}, as {shape}.",
            cost,
            f"A replica holds {load_in_words(best['capacity'], self.traffic.load)} with "
            f"{slo_name(self.slo, in_full=True)}, and the fleet keeps at least "
            f"{fmt.percent(self.headroom)} of that spare.",
        ]

    def _rival(self, best: Row, options: list[Row]) -> list[str]:
        if not (rival := first(each for each in options if each["gpu"] != best["gpu"])):
            return []
        cost = f", at {fmt.usd(rival['usd_per_hour'])} an hour" if self.prices.comparable else ""
        return [f"The best on another kind of GPU is {_fleet_name(rival)}{cost}."]

    def _certainty(self, best: Row) -> list[str]:
        least, most = best["total_gpus_low"], best["total_gpus_high"]
        span = f"{fmt.span([least, most])} GPUs" if most > 1 else "the same one GPU"
        if isnan(most):
            span = (
                f"{fmt.count(least, 'GPU')} or more: a slow one would miss the limits at any size"
            )
        pulled = ", pulled towards your runs" if self.evidence else ""
        return [
            f"This is an estimate for a typical installation{pulled}.",
            f"Its 90% interval is {span}.",
        ]

    def _on_bursts(self, best: Row) -> str:
        gpus = best.get("total_gpus_bursty", 0)
        traffic = "With a recorded chat service's bursts and spread of lengths, at the same means,"
        if isnan(gpus):
            return f"{traffic} no number of these replicas would meet the limits."
        more = gpus > best["total_gpus"]
        return f"{traffic} it would take {fmt.count(gpus, 'GPU')}." if more else ""

    def _why_none(self, misses: list[Row]) -> list[str]:
        kinds = fmt.join(dict.fromkeys(each["gpu"] for each in self.candidates), "or")
        if not misses:
            weights = min(each["weights_gb"] for each in self.candidates)
            most = max(each["gpus"] for each in self.candidates)
            return [
                f"{self.model.name} does not fit {most} × {kinds} with a request of "
                f"{self.traffic.longest:,} tokens: "
                f"its weights alone take {fmt.number(weights)} GB.",
                "Try fewer bits, or more GPUs.",
            ]
        miss = misses[0]
        return [
            f"For {self._subject()}, no fleet of {kinds} keeps {slo_name(self.slo, in_full=True)}.",
            "More replicas cannot help, since even a light load misses.",
            f"The nearest miss is a replica of {miss['name']}, whose estimated "
            f"{latency_name(miss['binding'], in_full=True)} is "
            f"{fmt.times(miss['strain'])} its limit.",
        ]


def _load(asked: Asked, trace: Columns | None) -> tuple[Traffic, float]:
    """The traffic, and how much of it there is."""
    if asked.target_users and (asked.request_rate or asked.trace):
        raise InputError(
            "Give the load as target_users, or as request_rate or trace, but not both."
        )
    if asked.trace:
        if clash := sorted(asked.given & {*LENGTHS, "length_spread"}):
            raise InputError(f"A trace has its own lengths, so leave out {fmt.join(clash)}.")
        trace = trace or bundled_trace(asked.trace)
        return Traffic.of(trace, asked.prefix_share), asked.request_rate or trace_rate(trace)
    traffic = Traffic(
        asked.input_tokens, asked.output_tokens, asked.length_spread, asked.prefix_share
    )
    if asked.target_users:
        return replace(traffic, load="concurrency"), asked.target_users
    return traffic, asked.request_rate or _USUAL_RATE


def _fleet_name(row: Row) -> str:
    return f"{row['total_gpus']:,.0f} × {row['gpu']} in {fmt.precision(row['precision'])}"


_like_chat = lru_cache(maxsize=16)(like_chat)


@lru_cache(maxsize=1024)
def _remembered(installation: Installation, traffic: Traffic, limits: tuple) -> Row:
    """Capacity depends on neither the target nor the prices, so a change to those is free."""
    return capacity(installation, traffic, dict(limits))
