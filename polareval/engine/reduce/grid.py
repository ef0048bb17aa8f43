"""The fixed grid on which scores are tallied in bounded memory."""

import polars as pl

from polareval.engine.stats.intervals import Array

_DROPPED = 2 ** (52 - 10)  # ten bits of mantissa remain: 1,024 cells for each doubling


def cell(score: pl.Expr) -> pl.Expr:
    """A number that names the score's cell and never falls as the score rises.

    Cells are narrow in proportion to the distance from 0 or, between 0.5 and 1, from 1. Probabilities
    crowded at either end, and logits, are thus told apart as finely as evenly spread scores.
    """
    score = score.cast(pl.Float64)
    near_one = (score >= 0.5) & (score < 1)
    return pl.when(near_one).then(1 - _truncated(1 - score)).otherwise(_truncated(score))


def cells(scores: Array) -> Array:
    return pl.select(cell(pl.lit(pl.Series(scores)))).to_series().to_numpy()


def _truncated(value: pl.Expr) -> pl.Expr:
    return (value.reinterpret(dtype=pl.Int64) & -_DROPPED).reinterpret(dtype=pl.Float64)
