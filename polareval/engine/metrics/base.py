"""What every metric is: its traits, and how it is fitted to the groups of a view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from polareval.engine.reduce.sides import of_groups
from polareval.engine.reduce.tally import ROWS
from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Limits, Noise, quiet
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

Wanted: TypeAlias = Literal["value", "variance", "influence"]  # of a fit; the variance is that of independent rows
Average: TypeAlias = Literal["macro", "weighted", "micro", "samples", "ovo"]

UNIT, SIGNED, UNBOUNDED, ANY = (0.0, 1.0), (-1.0, 1.0), (0.0, np.inf), (-np.inf, np.inf)
NO_POSITIVES, NO_NEGATIVES = "no row is positive", "no row is negative"
ONE_CLASS, EMPTY = "the labels hold only one class", "there are no rows of any weight"
FEW_CASES = 6.5  # rows of a class, under which their own spread is no guide to the variance
NO_SCORES = "the model gives no scores"
NOT_FOR_TAGS = "it needs one class a row, and these rows have tags"
APPROXIMATE = "approximate: scores were tallied on a grid"


@dataclass(frozen=True, eq=False)
class Fit:
    """A metric in every group of a view; and within a group in every reported class, if it is `per_class`."""

    estimate: Estimate  # without its bounds
    influences: Callable[[], list[Influence]]  # one, or one for each class
    bounds: Callable[[Noise], Bounds]
    # The variance over independent rows, if it came for free, or NaN if `bounds` needs none. None takes a pass.
    variance: Array | float | None = None
    unseen: Array | float = 0.0  # for paired tests: the variance that no influence shows, as of a class of one row
    bases: Callable[[], list[Influence]] | None = None  # 1 for the rows that it rests on, if not on all


@dataclass(frozen=True, eq=False)
class AnyMetric:
    """The interface. A family of metrics is a subclass that gives `fit`, and the traits that it works out."""

    name: str
    _: KW_ONLY
    title: str = ""
    definition: str = ""
    method: str = ""  # of its interval
    undefined: str = EMPTY  # why it may have no value
    too_few: str = "an interval needs two rows"  # or no interval
    limits: Limits = UNIT
    higher_is_better: bool | None = True  # None: it describes the data, or has an ideal
    ideal: float | None = None
    per_class: bool = False
    has_interval: bool = True
    needs_probabilities: bool = False
    exact_on_grid: bool = True
    inflated_by_noise: bool = False  # whether it is larger in small groups by chance alone
    paired_test: str = "delta method"

    @property
    def needs_threshold(self) -> bool:
        """Whether it judges a model's decisions."""
        return False

    @property
    def needs_scores(self) -> bool:
        return True

    @property
    def needs_labels(self) -> bool:
        return True

    @property
    def extreme_wins(self) -> bool:
        """Whether flagging nearly everyone or nearly no one always does best by it."""
        return False

    @property
    def moves_with_prevalence(self) -> bool:
        return True

    @property
    def is_total(self) -> bool:
        """Whether it grows with the number of rows, as a count or a cost does, and so compares no groups."""
        return False

    def fit(self, view: View) -> Fit:
        raise NotImplementedError

    @classmethod
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        """Several of one family, which may share a pass, and leave out what is not wanted."""
        return [metric.fit(view) for metric in metrics]

    def on(self, table: Table) -> "AnyMetric":
        """The form that suits this table, or an error if it is a mistake to ask."""
        return self

    def obstacle(self, model: Model) -> str | None:
        """Why this model has no value in any group, if so."""
        if self.needs_probabilities:
            return model.not_probabilities
        if self.needs_scores and not model.scored:
            return NO_SCORES
        if self.needs_threshold and not model.decides:
            return "scores lie outside 0..1, so there is no default threshold: give threshold= (--threshold)"
        return None

    def averaged(self, kind: Average, **words: Any) -> "AnyMetric":
        """Its average over the classes."""
        raise PolarevalError(f'"{self.name}" takes no _{kind}. Ask for it by class.')

    def at(self, rule: str, limit: float, **words: Any) -> "AnyMetric":
        """Its form at an operating point, such as the rule "fpr" with the limit 0.01."""
        raise PolarevalError(f'"{self.name}" does not depend on the threshold, so it takes no @{rule}.')

    def over_labelled(self) -> "AnyMetric":
        """The same, except that an average leaves out the classes that are never a label."""
        return self

    @classmethod
    def exact_tests(cls, gaps: Mapping[Self, Array], first: View, second: View) -> dict[Self, Array]:
        """For those metrics that have one, and independent rows: a p-value that the paired test may not go under."""
        return {}

    @quiet
    def merit(self, values: Any) -> Any:
        """The values on a scale where higher is better. A ratio is as bad at a half as at twice its ideal."""
        if self.ideal is not None:
            return -np.abs(np.log(values / self.ideal) if self.limits == UNBOUNDED else values - self.ideal)
        if self.higher_is_better is None:
            raise PolarevalError(
                f'"{self.name}" describes the data: no value of it is better than another. If it is your own '
                "formula, say which way is better with higher_is_better=True or False."
            )
        return values if self.higher_is_better else -values


def rarer_classes(view: View) -> list[Influence]:
    """For each reported class, a basis of its own rows or of the rest, whichever are fewer."""

    def marking(code: int) -> Influence:
        rarer = 2 * view.tally.labelled(ROWS, [code])[:, 0] <= view.tally.rows
        return Influence(lambda group, hit: (hit == of_groups(rarer, group)).astype(float), [view.table.is_class(code)])

    return view.remembered("rarer classes", lambda: list(map(marking, view.table.reported)))


def interleaved(by_class: Sequence[Array]) -> Array:
    """Arrays by group as one that runs by group, and within a group by class."""
    return by_class[0] if len(by_class) == 1 else np.column_stack(by_class).ravel()
