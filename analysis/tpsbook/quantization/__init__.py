"""What a change of number format, or of any other setting, does to speed, memory and quality."""

from tpsbook.quantization._decision import across, best, by_load, capacities, nearest
from tpsbook.quantization._options import options
from tpsbook.quantization._pairs import pairs, unmatched
from tpsbook.quantization._quality import formats, quality, tradeoff
from tpsbook.quantization._summary import summary

__all__ = [
    "across",
    "best",
    "by_load",
    "capacities",
    "formats",
    "nearest",
    "options",
    "pairs",
    "quality",
    "summary",
    "tradeoff",
    "unmatched",
]
