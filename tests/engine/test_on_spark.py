"""Clusters, risk measures and tags on a real Spark give what the grid gives locally."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polareval as pe
from tests import tables

pytestmark = pytest.mark.spark
NAMES = ["f1", "roc_auc", "recall@fpr=0.2", "calibration_slope", "observed_expected", "net_benefit@threshold=0.3"]


def both(spark, frame, **roles):
    rows = spark.createDataFrame(frame.to_dicts()).repartition(3).cache()
    return pe.evaluate(rows, **roles), pe.evaluate(frame, **roles, approximate=True)


def test_clusters_samples_and_risk_measures(spark):
    frame = tables.binary(4, 600).with_columns(patient=pl.int_range(pl.len()) // 5)
    roles = {"label": "y", "score": ["s", "t"], "weight": "w", "id": "patient", "sample": "k", "training": 0}
    remote, local = both(spark, frame, **roles)
    assert remote.checked.cluster == "patient"
    for ask in (
        lambda ev: ev.compare(NAMES[:3], by="g"),
        lambda ev: pe.Evaluation(ev.checked.only("s")).metrics(NAMES, by="g"),
        lambda ev: pe.Evaluation(ev.checked.only("s")).calibration(3, "quantile"),
        lambda ev: pe.Evaluation(ev.checked.only("s")).calibration_curve(),
        lambda ev: pe.Evaluation(ev.checked.only("s")).decision_curve([0.2, 0.4]),
    ):
        assert_frame_equal(ask(remote), ask(local), rel_tol=1e-5)
    with pytest.raises(pe.PolarevalError, match="stay in Spark"):
        remote.errors()


def test_tags(spark):
    remote, local = both(spark, tables.tagged(0, 200), label=tables.TAGS, probabilities=tables.PROBABILITIES)
    names = ["f1", "f1_macro", "f1_samples", "accuracy"]
    assert_frame_equal(remote.metrics(names, by="g"), local.metrics(names, by="g"))


def test_expected_metrics_of_ordered_classes(spark):
    frame = tables.multiclass(0, 200)
    remote, local = both(spark, frame, label="y", probabilities=tables.PROBABILITIES, classes=tables.CLASSES)
    fresh = spark.createDataFrame(frame.drop("y").to_dicts())
    assert_frame_equal(remote.expected(fresh, "kappa_linear"), local.expected(frame.drop("y"), "kappa_linear"))
