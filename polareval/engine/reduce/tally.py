"""The tally: each class against the rest, in every group. Its size follows the cells that hold rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polareval.engine.stats.intervals import Array, quiet
from polareval.engine.stats.two_by_two import TwoByTwo

ROWS, WEIGHT, SQUARE = 0, 1, 2  # the powers of the weights that are added up


@dataclass(frozen=True, eq=False)
class Confusion:
    """A sparse list of cells, in which a cell may appear more than once."""

    group: Array
    actual: Array
    predicted: Array  # the number after the last class stands for no answer
    amounts: Array  # by power and cell


@dataclass(frozen=True, eq=False)
class Tally:
    """A pair is a group and a class that occurs in it, as a label or as a prediction."""

    classes: int
    totals: Array  # by power and group
    pairs: Array  # each pair's group * (classes + 1) + class, ascending
    cells: Array  # by power, then tp, fp, fn and tn, and pair
    weighted: bool
    confusion: Confusion | None = None  # None for tags, of which a row can have several

    @classmethod
    def of(cls, confusion: Confusion, groups: int, classes: int, weighted: bool) -> "Tally":
        group, amounts, width = confusion.group, confusion.amounts, classes + 1
        keys = np.concatenate([group * width + confusion.actual, group * width + confusion.predicted])
        pairs, places = np.unique(keys, return_inverse=True)
        actual, predicted = places.reshape(2, -1)
        wrong = actual != predicted

        def against_the_rest(amount: Array) -> list[Array]:
            tp = np.bincount(actual, amount * ~wrong, len(pairs))
            fp, fn = (np.bincount(side, amount * wrong, len(pairs)) for side in (predicted, actual))
            return [tp, fp, fn, np.bincount(group, amount, groups)[pairs // width] - tp - fp - fn]

        cells = np.array([against_the_rest(amount) for amount in (amounts if weighted else amounts[:1])])
        # Subtraction leaves rounding where tn is 0, so count the cells that make it up as well.
        cells[:, 3] = np.where(against_the_rest(amounts[WEIGHT] > 0)[3] > 0, cells[:, 3].clip(0), 0)
        totals = np.array([np.bincount(group, amount, groups) for amount in amounts])
        return cls(classes, totals, pairs, np.broadcast_to(cells, (3, 4, len(pairs))), weighted, confusion)

    @classmethod
    def dense(cls, cells: Array, weighted: bool, confusion: Confusion | None = None) -> "Tally":
        """From cells by power, kind, group and class."""
        _, _, groups, classes = cells.shape
        pairs = (np.arange(groups)[:, None] * (classes + 1) + np.arange(classes)).ravel()
        return cls(classes, cells[..., 0].sum(axis=1), pairs, cells.reshape(3, 4, -1), weighted, confusion)

    @property
    def groups(self) -> int:
        return int(self.totals.shape[1])

    @property
    def rows(self) -> Array:
        return np.asarray(self.totals[ROWS])

    @property
    def weight(self) -> Array:
        return np.asarray(self.totals[WEIGHT])

    @cached_property
    def group(self) -> Array:
        """Each pair's group."""
        return self.pairs // (self.classes + 1)

    @cached_property
    def code(self) -> Array:
        """Each pair's class."""
        return self.pairs % (self.classes + 1)

    @cached_property
    def two_classes(self) -> bool:
        """Whether one two-by-two table says all there is about a group."""
        return self.classes == 2 and self.confusion is not None and bool((self.code < 2).all())

    @cached_property
    @quiet
    def sizes(self) -> Array:
        """Kish's effective number of rows in each group."""
        return np.where(self.weight > 0, self.weight**2 / self.totals[SQUARE], 0)

    @cached_property
    def class_rows(self) -> Array:
        """The rows by group and class."""
        return self.labelled(ROWS, range(self.classes))

    @cached_property
    def support(self) -> Array:
        """The weight by group and class."""
        return self.labelled(WEIGHT, range(self.classes))

    @cached_property
    @quiet
    def class_sizes(self) -> Array:
        """Kish's effective number of rows, by group and class."""
        return np.where(self.support > 0, self.support**2 / self.labelled(SQUARE, range(self.classes)), 0)

    def by_group(self, amounts: Array) -> Array:
        """Amounts by pair, added up for each group."""
        return np.bincount(self.group, amounts, self.groups)

    def place(self, group: Array, code: Array) -> Array:
        """Where these pairs stand, if they occur."""
        return np.asarray(self.pairs.searchsorted(group * (self.classes + 1) + code))

    def labelled(self, power: int, codes: Sequence[int]) -> Array:
        tp, _, fn, _ = self._of_classes(power, codes)
        return np.asarray(tp + fn).reshape(self.groups, len(codes))

    def tables(self, codes: Sequence[int], threshold: float | None = None) -> TwoByTwo:
        """A table for each group, and within it for each of these classes."""
        cells, at = self._of_classes(WEIGHT, codes), np.nan if threshold is None else threshold
        if not self.weighted:
            return TwoByTwo(list(cells), None, at)
        return TwoByTwo(list(cells), list(self._of_classes(SQUARE, codes)), at, np.repeat(self.rows, len(codes)))

    def _of_classes(self, power: int, codes: Sequence[int]) -> Array:
        wanted = (np.arange(self.groups)[:, None] * (self.classes + 1) + np.asarray(codes)).ravel()
        cells = np.zeros((4, len(wanted)))
        cells[3] = np.repeat(self.totals[power], len(codes))
        if len(self.pairs):
            places = self.pairs.searchsorted(wanted).clip(max=len(self.pairs) - 1)
            np.copyto(cells, self.cells[power][:, places], where=self.pairs[places] == wanted)
        return cells
