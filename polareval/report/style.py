"""The colours and line styles of every table and chart."""

from collections.abc import Iterable
from dataclasses import dataclass

# Okabe and Ito's colour-blind-safe palette, less yellow and black, which do not read as thin lines.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = {"solid": [1, 0], "dashed": [6, 3], "dotted": [2, 2]}
INK, MUTED, FAINT, RULE = "#1c2530", "#5a6572", "#a9b2bd", "#e4e8ec"


@dataclass(frozen=True)
class Pen:
    """A series' colour and its CSS line style."""

    colour: str
    dash: str = "solid"


def pens(names: Iterable[str]) -> dict[str, Pen]:
    """A pen for each name, in order. Once the colours run out they come round again, dashed."""
    dashes = list(DASHES)
    return {
        name: Pen(PALETTE[place % len(PALETTE)], dashes[place // len(PALETTE) % len(dashes)])
        for place, name in enumerate(names)
    }


def tint(share: float | None, right: bool) -> str:
    """A confusion cell's CSS colour: blue if right and orange if wrong, the deeper the larger its share."""
    if not share:
        return "var(--wash)"
    return f"rgba({'86,180,233' if right else '230,159,0'},{0.06 + 0.54 * share:.2f})"
