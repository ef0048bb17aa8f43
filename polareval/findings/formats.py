"""How numbers and names are written, in every sentence, table and chart."""

import math
import re
from datetime import datetime, time
from decimal import ROUND_FLOOR, Context, Decimal

import numpy as np

UNDEFINED = "–"

# Control characters, direction overrides, lone surrogates and the two code points that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(name: object) -> str:
    """A name or group as text, with characters that cannot be drawn spelt out as escapes."""
    if name is None:
        return "(missing)"
    if isinstance(name, datetime):
        name = name.date() if name.time() == time() else name.replace(tzinfo=None)
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(name))


def decimals(value: float | None) -> int:
    """Three, or as many more as show two digits of a small value, such as a rare event's net benefit."""
    return 1 - math.floor(math.log10(abs(value))) if value is not None and 1e-7 < abs(value) < 0.001 else 3


def number(value: float | None, places: int = 3) -> str:
    """A metric, with no decimals from a thousand up."""
    if value is None or math.isnan(value):
        return UNDEFINED
    text = format(value, f"z,.{places}f" if abs(value) < 1000 else ",.0f")
    return text.replace("inf", "∞").replace("-", "−")


def signed(value: float | None) -> str:
    """A difference, with its sign."""
    return ("+" if value is not None and value >= 0.0005 else "") + number(value)


def count(value: float | None) -> str:
    """A number of rows. A sum of weights keeps decimals for as long as they matter."""
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if value >= 1000 or value == round(value) else f"{value:.4g}"


def percent(value: float | None) -> str:
    """A share of rows, as precise as `number`; a rare class never shows as 0.0%."""
    if value is None:
        return UNDEFINED
    return f"{100 * value:.2g}%" if 0 < value < 0.001 else f"{value:.1%}"


def cutoff(value: float | None) -> str:
    """A threshold, in the score's own units. A long one is rounded down, so that its own rows still pass."""
    if value is None or not math.isfinite(value):
        return number(value)
    short = Decimal(f"{value:.6g}")
    if abs(value) < 1e15 and value not in (float(short), float(np.float32(str(short)))):
        nines = -math.floor(math.log10(1 - value)) - 1 if 0.9 < value < 1 else 0
        digits = max(4 + nines, short.adjusted() + 1)
        short = Context(digits, ROUND_FLOOR).create_decimal(repr(float(value)))
    return format(short.normalize(), "z,f" if abs(short.adjusted()) < 10 else "e").replace("-", "−")


def p_value(value: float | None) -> str:
    """A p-value, which is never shown as zero."""
    return "< 0.001" if value is not None and value < 0.001 else number(value)


def span(lower: float | None, upper: float | None, places: int = 3) -> str:
    """An interval, or nothing where there is none."""
    return "" if lower is None or upper is None else f"{number(lower, places)} to {number(upper, places)}"


def share(value: float) -> str:
    """A share within a sentence: whole percents, unless that would hide how near it is to none or all."""
    return f"{value:.0%}" if 0.1 <= value <= 0.985 or value in (0, 1) else percent(value)
