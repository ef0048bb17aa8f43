"""Requirements such as "precision >= 0.9", parsed and never evaluated."""

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.registry import resolve
from polareval.engine.stats.intervals import Array, Estimate
from polareval.errors import PolarevalError
from polareval.inputs.roles import as_list

Require: TypeAlias = "str | Iterable[str | Requirement] | None"

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(
    r"\s*([^<>=@]+?(?:@[^<>=]+=[^<>=]+?)?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"
)


@dataclass(frozen=True)
class Requirement:
    metric: AnyMetric
    operator: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric.name} {self.operator} {self.limit:g}"

    @property
    def is_floor(self) -> bool:
        return self.operator.startswith(">")

    def met_by(self, values: Array | float | None) -> Array:
        """Undefined values meet nothing. A value within rounding of the limit counts as equal to it."""
        values = np.asarray(values, float)
        on_limit = abs(values - self.limit) <= 1e-12
        met: Array = _OPERATORS[self.operator](values, self.limit)
        return met | on_limit if "=" in self.operator else met & ~on_limit

    def cautious(self, estimate: Estimate) -> Array:
        """The end of the interval that is harder to meet."""
        return estimate.lower if self.is_floor else estimate.upper


def parse(require: Require, own: AnyMetric | None = None) -> list[Requirement]:
    """`own` is a user's metric that the texts may name."""
    found = []
    for text in as_list(require):
        if isinstance(text, Requirement):
            found.append(text)
            continue
        parts = _FORM.fullmatch(str(text))
        if not parts:
            raise PolarevalError(
                f'Cannot read the requirement "{text}". Write a metric, one of >= <= > <, and a number: '
                '"precision >= 0.9".'
            )
        metric = own if own and own.name == parts[1] else resolve(parts[1])
        limit = float(parts[3]) / (100 if parts[4] else 1)
        if metric.limits[1] == 1 and limit > 1:
            raise PolarevalError(f'{metric.name} is at most 1, so "{text}" may mean {limit / 100:g}. Write that.')
        found.append(Requirement(metric, parts[2], limit))
    return found
