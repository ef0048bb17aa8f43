"""Logistic regression by Newton's method, in many groups at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polareval.engine.stats.intervals import Array, quiet

_MOST_STEPS, _CLOSE = 100, 1e-7


@quiet
def logit(risk: Array) -> Array:
    return np.asarray(np.log(risk / (1 - risk)))


@quiet
def expit(value: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-value)))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows with one outcome, each group's together. No group is empty, though its rows may weigh nothing."""

    hit: bool
    features: Sequence[Array]  # besides the constant
    offset: Array | None
    weights: Array
    starts: Array

    def add_up(self, values: Array, *factors: Array | None) -> Array:
        for factor in factors:
            values = values if factor is None else values * factor
        return np.add.reduceat(values, self.starts[:-1])

    def misses(self, coefficients: Array) -> Array:
        """The probability given to the other outcome."""
        sizes = np.diff(self.starts)
        constant, *slopes = (column if len(column) == 1 else np.repeat(column, sizes) for column in coefficients.T)
        linear = constant + (np.zeros(len(self.weights)) if self.offset is None else self.offset)
        for slope, feature in zip(slopes, self.features, strict=True):
            linear += slope * feature
        return expit(-linear if self.hit else linear)

    def products(self, amounts: Array) -> Array:
        """By group, the sums of the amounts times each pair of features."""
        design = [None, *self.features]
        sums = np.empty((len(self.starts) - 1, len(design), len(design)))
        for i, first in enumerate(design):
            scaled = amounts if first is None else amounts * first
            for j in range(i + 1):
                sums[:, i, j] = sums[:, j, i] = self.add_up(scaled, design[j])
        return sums


@quiet
def newton(sides: Sequence[Outcomes], start: Array) -> tuple[Array, Array]:
    """The coefficients by group, NaN where they do not settle, and the inverse of the information there."""
    coefficients, step = start.astype(float), np.zeros(start.shape)
    best = np.full(len(start), -np.inf)
    for _ in range(_MOST_STEPS):
        likelihood, gradient, information = np.zeros(len(start)), np.zeros(start.shape), np.zeros(1)
        for side in sides:
            misses = side.misses(coefficients)
            residual, right = side.weights * misses, 1 - misses
            likelihood += side.add_up(np.log(right.clip(1e-300)), side.weights)
            sums = np.column_stack([side.add_up(residual, feature) for feature in (None, *side.features)])
            gradient += sums if side.hit else -sums
            information = information + side.products(residual * right)
        inverse = _inverted(information)
        # A step that made things worse is halved.
        worse = likelihood < best - 1e-9 * np.abs(best)
        best = np.where(worse, best, likelihood)
        step = np.where(worse[:, None], step / 2, np.einsum("gij,gj->gi", inverse, gradient))
        coefficients += np.where(worse[:, None], -step, step)
        moving = worse | (np.abs(step) > _CLOSE * (1 + np.abs(coefficients))).any(axis=1)
        if not moving.any():
            break
    return np.where(moving[:, None], np.nan, coefficients), inverse


def _inverted(matrices: Array) -> Array:
    """NaN for those that are singular."""
    diagonal = np.einsum("gii->gi", matrices).prod(axis=1)
    regular = (np.linalg.det(np.nan_to_num(matrices)) > 1e-14 * diagonal)[:, None, None]
    return np.where(regular, np.linalg.inv(np.where(regular, matrices, np.eye(matrices.shape[1]))), np.nan)
