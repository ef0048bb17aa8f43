"""The tally: rows and weights by group, actual class and predicted class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polareval.engine.intervals import Array, quiet


@dataclass(frozen=True, eq=False)
class Tally:
    """A sparse list of cells, in which a cell may appear more than once."""

    groups: int
    classes: int
    group: Array
    actual: Array
    predicted: Array
    rows: Array
    weight: Array
    square: Array  # the sum of squared weights

    def by_group(self, amounts: Array) -> Array:
        return np.bincount(self.group, amounts, self.groups)

    def by_class(self, amounts: Array, classes: Array | None = None) -> Array:
        """Amounts added up by group and class, which is the actual one unless others are given."""
        places = self.group * self.classes + (self.actual if classes is None else classes)
        return np.bincount(places, amounts, self.groups * self.classes).reshape(-1, self.classes)

    @cached_property
    def support(self) -> Array:
        return self.by_class(self.weight)

    @cached_property
    def cells(self) -> Array:
        """Each class against the rest: tp, fp, fn and tn by group and class."""
        return self.against_the_rest(self.weight)

    @cached_property
    def squares(self) -> Array:
        return self.cells if self.square is self.weight else self.against_the_rest(self.square)

    @cached_property
    @quiet
    def class_sizes(self) -> Array:
        """Kish's effective number of rows, by group and class."""
        return np.asarray(np.nan_to_num(self.support**2 / self.by_class(self.square)))

    @cached_property
    @quiet
    def sizes(self) -> Array:
        return np.asarray(np.nan_to_num(self.by_group(self.weight) ** 2 / self.by_group(self.square)))

    def against_the_rest(self, amounts: Array) -> Array:
        right = amounts * (self.actual == self.predicted)
        tp, fn = self.by_class(right), self.by_class(amounts - right)
        fp = self.by_class(amounts - right, self.predicted)
        if self.classes == 2:
            return np.array([tp, fp, fn, tp[:, ::-1]])
        tn = self.by_group(amounts)[:, None] - tp - fp - fn
        # Subtraction leaves rounding where the answer is 0, so count the cells that are not empty as well.
        filled = (amounts > 0).astype(float)
        touching = self.by_class(filled) + self.by_class(filled * (right == 0), self.predicted)
        return np.array([tp, fp, fn, np.where(touching < self.by_group(filled)[:, None], tn.clip(0), 0)])
