"""Logistic regression by Newton's method, in many groups at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from polareval.engine.reduce.sides import per_member
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.stats.intervals import Array, quiet

_MOST_STEPS, _TOLERANCE = 100, 1e-7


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
    offset: Array | float
    weights: Array
    squares: Array
    starts: Array


@dataclass(frozen=True, eq=False)
class Logistic:
    """By group."""

    coefficients: Array  # NaN where they do not settle
    inverse: Array  # of the information
    scatter: Array  # of the rows' gradients, which between two inverses is Huber's sandwich variance


@quiet
def newton(parts: Sequence[Outcomes], start: Array) -> Logistic:
    """The last step, which is within the tolerance, leaves an error of about its square."""
    coefficients, step, best = start.astype(float), np.zeros(start.shape), np.full(len(start), -np.inf)
    for _ in range(_MOST_STEPS):
        found = in_parallel(partial(_sums, coefficients), parts, sum(len(part.weights) for part in parts))
        likelihood, gradient, information, scatter = (np.sum(sums, axis=0) for sums in zip(*found, strict=True))
        inverse = _inverted(information)
        worse = likelihood < best - 1e-9 * np.abs(best)  # such a step is halved
        best = np.where(worse, best, likelihood)
        step = np.where(worse[:, None], step / 2, np.einsum("gij,gj->gi", inverse, gradient))
        coefficients += np.where(worse[:, None], -step, step)
        moving = worse | (np.abs(step) > _TOLERANCE * (1 + np.abs(coefficients))).any(axis=1)
        if not moving.any():
            break
    return Logistic(np.where(moving[:, None], np.nan, coefficients), inverse, scatter)


@quiet
def _sums(coefficients: Array, rows: Outcomes) -> tuple[Array, Array, Array, Array]:
    """By group: the log likelihood, its gradient, the information and the scatter."""

    def add_up(values: Array, feature: Array | None = None) -> Array:
        return np.add.reduceat(values if feature is None else values * feature, rows.starts[:-1])

    def products(amounts: Array) -> Array:
        sums = np.empty((len(coefficients), len(design), len(design)))
        for i, feature in enumerate(design):
            scaled = amounts if feature is None else amounts * feature
            for j in range(i + 1):
                sums[:, i, j] = sums[:, j, i] = add_up(scaled, design[j])
        return sums

    design, sign = [None, *rows.features], 1 if rows.hit else -1
    constant, *slopes = (per_member(column, rows.starts) for column in coefficients.T)
    linear = constant + rows.offset + sum(slope * x for slope, x in zip(slopes, rows.features, strict=True))
    odds = np.exp((-sign * linear).clip(max=300))  # of the other outcome
    right = 1 / (1 + odds)
    wrong = odds * right
    residual = rows.weights * wrong
    gradient = sign * np.column_stack([add_up(residual, feature) for feature in design])
    return add_up(np.log(right), rows.weights), gradient, products(residual * right), products(rows.squares * wrong**2)


def _inverted(matrices: Array) -> Array:
    """NaN for those that are singular."""
    diagonal = np.einsum("gii->gi", matrices).prod(axis=1)
    regular = (np.linalg.det(np.nan_to_num(matrices)) > 1e-14 * diagonal)[:, None, None]
    return np.where(regular, np.linalg.inv(np.where(regular, matrices, np.eye(matrices.shape[1]))), np.nan)
