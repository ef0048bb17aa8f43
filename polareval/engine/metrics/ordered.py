"""Metrics for ordered classes, where a prediction can be more or less far off."""

from dataclasses import dataclass

import numpy as np

from polareval.engine.metrics.base import SIGNED, UNBOUNDED, AnyMetric, Fit
from polareval.engine.reduce.tally import SQUARE, WEIGHT
from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.variance import unbiased
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

_MOST_CLASSES = 2_000


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderedMetric(AnyMetric):
    """The mean cost of a row, or Cohen's (1968) kappa: the share of the cost of chance that is saved."""

    power: int  # of the number of steps off, which is the cost
    against_chance: bool
    method: str = "a score interval on the influence function's variance"

    @property
    def needs_threshold(self) -> bool:
        return True

    @property
    def needs_scores(self) -> bool:
        return False

    def on(self, table: Table) -> AnyMetric:
        if table.multilabel or not (table.ordered or table.binary) or len(table.classes) > _MOST_CLASSES:
            raise PolarevalError(
                f'"{self.name}" needs up to {_MOST_CLASSES:,} classes in an order. List them with classes= '
                "(--classes), or make the label an Enum."
            )
        return self

    @quiet
    def fit(self, view: View) -> Fit:
        tally, cells, ranks = view.tally, view.tally.confusion, np.array(view.table.ranks or (0, 1))
        assert cells is not None
        costs = np.abs(ranks[:, None] - ranks).astype(float) ** self.power
        costs = np.column_stack([costs, costs.max(axis=1)])  # no answer is as far off as an answer can be
        weight, cost = tally.weight, costs[cells.actual, cells.predicted]
        mean = np.bincount(cells.group, cells.amounts[WEIGHT] * cost, tally.groups) / weight
        chance, of_label, of_answer = (
            np.ones(tally.groups),
            np.zeros(tally.support.shape),
            np.zeros((tally.groups, len(ranks) + 1)),
        )
        if self.against_chance:
            labels, answers = tally.support / weight[:, None], of_answer.copy()
            np.add.at(answers, (cells.group, cells.predicted), cells.amounts[WEIGHT] / weight[cells.group])
            of_label, of_answer = answers @ costs.T, labels @ costs
            chance = (labels * of_label).sum(axis=1)
            of_label, of_answer = of_label - chance[:, None], of_answer - chance[:, None]
        ratio, sign = mean / chance, -1 if self.against_chance else 1

        @quiet
        def at(group: Array, actual: Array, predicted: Array) -> Array:
            by_chance = ratio[group] * (of_label[group, actual] + of_answer[group, predicted])
            pull = sign * (costs[actual, predicted] - mean[group] - by_chance) / (chance * weight)[group]
            return np.asarray(np.nan_to_num(pull))

        @quiet
        def bounds(noise: Noise) -> Bounds:
            """As for a count of errors, the variance grows with the ratio; with none, as if each were one step."""
            per_unit = np.where(noise.variance > 0, noise.variance / ratio, noise.inflation / (tally.sizes * chance))
            room = noise.z**2 * per_unit / 2
            ends = [ratio + room + side * np.sqrt(room * (2 * ratio + room)) for side in (-1, 1)]
            return (1 - ends[1], 1 - ends[0]) if self.against_chance else (ends[0], ends[1])

        squares = cells.amounts[SQUARE] * at(cells.group, cells.actual, cells.predicted) ** 2
        variance = np.bincount(cells.group, squares, tally.groups) * unbiased(tally.sizes)
        estimate = Estimate.of(1 - ratio if self.against_chance else ratio, size=tally.sizes)
        return Fit(estimate, lambda: [Influence(at, view.sides, discrete=True)], bounds, variance)


def _kappa(kind: str, power: int, cost: str) -> AnyMetric:
    return OrderedMetric(
        f"kappa_{kind}",
        power=power,
        against_chance=True,
        limits=SIGNED,
        title=f"Kappa ({kind})",
        definition=f"Cohen's agreement beyond chance, where an error costs {cost}.",
        undefined="the labels and the predictions are all one class",
    )


ENTRIES = [
    _kappa("linear", 1, "its number of steps"),
    _kappa("quadratic", 2, "the square of its number of steps"),
    OrderedMetric(
        "class_distance",
        power=1,
        against_chance=False,
        higher_is_better=False,
        limits=UNBOUNDED,
        title="Class distance",
        definition="The mean number of steps between the predicted and the true class.",
    ),
]
