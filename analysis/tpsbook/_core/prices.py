"""The price of a GPU-hour: the reader's, or the book's one set of examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tpsbook import fmt
from tpsbook._core.catalog import Catalog
from tpsbook._core.parameters import Asked
from tpsbook._errors import unknown


@dataclass(frozen=True)
class Prices:
    """Dollars a GPU-hour for the kinds of GPU in a question, and the kinds that have none."""

    known: Mapping[str, float]
    unpriced: Sequence[str]
    are_examples: bool

    @classmethod
    def of(
        cls,
        kinds: Sequence[str],
        catalog: Catalog,
        prices: Mapping[str, float] | None,
        for_the_rest: float | None,
        examples: bool = True,
    ) -> "Prices":
        """The reader's prices; if there are none, the `examples`, unless those are not wanted."""

        def listed(name: str) -> str:
            return getattr(catalog.device(name), "name", name).lower()

        examples = examples and not (prices or for_the_rest)
        prices = Asked.of("sizing", {}).prices if examples else prices or {}
        for name in prices:
            if not catalog.device(name) and name.lower() not in map(str.lower, kinds):
                raise unknown("GPU in prices", name, kinds)
        usd = {listed(name): price for name, price in prices.items()}
        known = {kind: price for kind in kinds if (price := usd.get(listed(kind), for_the_rest))}
        return cls(known, [kind for kind in kinds if kind not in known], examples)

    @property
    def comparable(self) -> Mapping[str, float]:
        """The prices if every kind has one, and else none."""
        return {} if self.unpriced else self.known

    def in_words(self, gpu: str) -> str:
        whose = "an example" if self.are_examples else "your"
        return f"at {whose} price of {fmt.usd(self.known[gpu])} a GPU-hour"
