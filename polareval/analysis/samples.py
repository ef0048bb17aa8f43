"""Training, test and out-of-time rows side by side."""

import numpy as np
import polars as pl

from polareval.analysis.drift import scores_by_group
from polareval.analysis.grouping import grouping, series, stacked
from polareval.analysis.results import long_form
from polareval.engine.measure import measure
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Names
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Estimate
from polareval.errors import PolarevalError
from polareval.inputs.table import Table


def samples(table: Table, names: Names = None) -> pl.DataFrame:
    """Each level of the sample, training first, and for the others the change from all training rows together."""
    if table.sample is None:
        raise PolarevalError("There are no samples. Name the column that marks training rows with sample= (--sample).")
    wanted, frames = registry.resolve_all(names, table), []
    for model in table.models:
        groups = grouping(table.only(model.name), table.sample)
        (view,), found = groups.views, long_form(groups, wanted, table.z)
        trained = View(groups.table, view.model.where(table.in_training))
        slots = found.height // view.group_count
        parts = ("value", "lower", "upper")
        reference = [
            np.concatenate([getattr(one, part) for one in measure(trained, wanted, table.z)]) for part in parts
        ]
        own = Estimate(found["value"].to_numpy(), found["lower"].to_numpy(), found["upper"].to_numpy())
        change, _ = intervals.difference(own, Estimate(*np.tile(reference, view.group_count)), table.z or 1)
        training = np.repeat([level in table.training for level in view.groups.to_series()], slots)
        columns = {
            "change": change.value,
            "change_lower": change.lower,
            "change_upper": change.upper,
            "psi": np.repeat(_psi(view, trained), slots),
        }
        added = [series(name, np.where(training, np.nan, values)) for name, values in columns.items()]
        found = found.with_columns(pl.Series("is_training", training), *added)
        frames.append(found.sort("is_training", descending=True, maintain_order=True))
    return stacked(frames)


def _psi(view: View, trained: View) -> Array:
    """The population stability index of each level's scores; with a score for each class, the largest."""
    model, found = view.model, np.full(view.group_count, np.nan)
    for score in model.probabilities if model.score is None else [model.score]:
        (reference,) = scores_by_group(trained, score)
        if reference is not None:
            profile = reference.profile()
            found = np.fmax(
                found, [own.drift_from(profile).psi if own else np.nan for own in scores_by_group(view, score)]
            )
    return found
