"""Gather the verdict and every finding, the most important first."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from polareval.analysis.constraints import Require
from polareval.analysis.grouping import grouping
from polareval.engine.measure import measure
from polareval.engine.metrics.registry import Name
from polareval.findings import decisions, risks, rows, segments, stability, verdict
from polareval.findings.study import Study
from polareval.findings.wording import Finding, joined, quoted
from polareval.inputs.table import Table

_SEVERITIES = ("critical", "warning", "info")
# Within one severity: what voids the verdict, then what holds of a whole model, then where it fails.
_IMPORTANCE = """
    inverted_scores no_net_benefit no_gain chance_level possible_leakage training_rows threshold_unreachable
    better_threshold requirement_uncertain uncertain_gain few_rows order_matters ruled_out net_benefit beats_baseline
    calibration_uncertain calibrated invalid_answers rows_dropped overfit sample_gap decline_over_time
    calibration_drift group_gap miscalibrated weak_segment weak_class miscalibrated_segment accuracy_misleads
    no_threshold unstable_folds unstable_over_time approximate no_intervals left_out
""".split()  # noqa: SIM905


def findings(table: Table, metric: Name | None = None, require: Require = ()) -> pl.DataFrame:
    found = [(f.code, f.severity, f.model, f.text) for f in found_in(Study(table.held(), metric, require))]
    return pl.DataFrame(found, dict.fromkeys(("code", "severity", "model", "text"), pl.String), orient="row")


def found_in(study: Study) -> list[Finding]:
    """The verdict, then the rest by severity. Within one severity, those on the leader and the table come first."""
    first = verdict.verdict(study)
    found = [
        *verdict.requirements(study),
        *verdict.order_matters(study),
        *rows.found_in(study),
        *stability.found_in(study),
    ]
    for name in study.names:
        found += [*risks.found_in(study, name), *decisions.found_in(study, name)]
    for name in study.contenders:
        found += segments.found_in(study, name)
    found += _caveats(study)
    places = {None: 0} | {name: place for place, name in enumerate(study.names)}

    def order(finding: Finding) -> tuple[int, int, int]:
        return _SEVERITIES.index(finding.severity), places[finding.model], _IMPORTANCE.index(finding.code)

    return [first, *sorted(found, key=order)]


def _caveats(study: Study) -> Iterator[Finding]:
    if study.table.approximate and (auc := study.possible(f"roc_auc{study.suffix}")):
        (view,) = grouping(study.table.only(study.leader)).views
        error = measure(view, auc, study.table.z)[0].error
        bound = (
            None
            if error is None or np.isnan(error[0])
            else f"The ROC AUC of {quoted(study.leader)} is within {1.05 * error[0]:.2g} of the exact value."
        )
        evidence = joined(
            "Scores were tallied on a grid.",
            bound,
            "Counts at the threshold in use, Brier score and log loss are exact.",
        )
        yield Finding("approximate", "info", None, "Curves and ranking metrics are approximate.", evidence, "methods")
    if study.table.confidence is None:
        evidence = "So nothing is concluded about thresholds, calibration, classes, folds or periods."
        yield Finding("no_intervals", "info", None, "Intervals are turned off.", evidence, "methods")
    for reason in study.left_out:
        yield Finding("left_out", "info", None, "Part of the analysis is left out.", reason, "methods")
