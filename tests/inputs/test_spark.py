"""A real local Spark against local Polars."""

import datetime as dt
from pathlib import Path
from uuid import uuid4

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.errors import NeedsRows
from tests import tables
from tests.engine.test_grid import stated_bound

pytestmark = pytest.mark.spark


def in_spark(spark, frame):
    """Partitioned by label into more parts than there are classes: each part is empty or of one class."""
    path = Path(spark.conf.get("spark.sql.warehouse.dir").removeprefix("file:"), f"{uuid4()}.parquet")
    frame.write_parquet(path)
    return spark.read.parquet(str(path)).repartition(5, "y").cache()


@pytest.fixture(scope="module")
def both(spark):
    frame = (
        tables.binary(1, 4000)
        .with_columns(
            s=(pl.col("s") * 0.99 + pl.col("w") / 400).cast(pl.Float32),
            t=pl.when(pl.col("w") > 0.3).then("t"),
            g=pl.col("g").replace("z", None),
            at=pl.lit(dt.datetime(2026, 3, 1, tzinfo=dt.UTC)) + pl.duration(days=pl.col("k") * 20),
        )
        .rename({"w": "odd.`name"})
    )
    roles = {"label": "y", "score": ["s", "t"], "weight": "odd.`name", "segments": "g", "missing": "drop"}
    roles |= {"time": "at", "every": "1mo"}
    return frame, pe.evaluate(in_spark(spark, frame), **roles), pe.evaluate(frame, approximate=True, **roles)


@pytest.mark.parametrize(
    "call",
    [
        lambda ev: ev.confusion(by="at"),
        lambda ev: ev.metrics(["f1", "roc_auc", "brier", "ece"], by="g"),
        lambda ev: ev.metrics("recall", by=(pl.col("k") > 1).alias("many")),
        lambda ev: ev.compare(["roc_auc", "accuracy"]),
        lambda ev: ev.best_threshold("f1"),
        lambda ev: ev.segments("accuracy"),
    ],
)
def test_spark_gives_what_local_polars_gives(both, call):
    _, remote, local = both
    assert_frame_equal(call(remote), call(local))


def test_auc_is_within_its_bound_of_the_exact_value(both):
    frame, remote, _ = both
    found = remote.metrics("roc_auc").row(0, named=True)
    exact = roc_auc_score(frame["y"], frame["s"], sample_weight=frame["odd.`name"])
    assert abs(found["value"] - exact) <= stated_bound(found) < 1e-3


def test_many_classes_with_text_labels(spark):
    frame = tables.multiclass(0, 500)
    roles = {"label": "y", "probabilities": tables.PROBABILITIES, "count": "k"}
    names = ["f1_macro", "roc_auc_ovo", "top2_accuracy", "log_loss"]
    expected = pe.evaluate(frame, approximate=True, **roles).metrics(names)
    assert_frame_equal(pe.evaluate(in_spark(spark, frame), **roles).metrics(names), expected)


@pytest.mark.parametrize(
    ("zone", "hours"), [("+05:30", [6.5, 17.5]), ("GMT+08:00", [4, 20]), ("PST", [19, 5]), ("Europe/Paris", [10, 14])]
)
def test_days_start_at_midnight_in_the_sessions_zone(spark, zone, hours):
    start = dt.datetime(2025, 7, 1, 12, tzinfo=dt.UTC)
    rows = pl.DataFrame({"at": [start + dt.timedelta(minutes=30 * step) for step in range(48)], "y": [0, 1] * 24})
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        days = pe.evaluate(in_spark(spark, rows), label="y", prediction="y", time="at", every="1d").trend("accuracy")
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert (days["n"] / 2).to_list() == hours


def test_spark_ml_vectors_and_nested_fields_are_read(spark):
    from pyspark.ml.linalg import Vectors

    vectors = [Vectors.dense(0.2, 0.8), Vectors.sparse(2, {0: 1.0}), Vectors.dense(0.9, 0.1), None]
    rows = [(y, vector, {"p": p}) for y, vector, p in zip([1, 0, 1, 0], vectors, [0.9, 0.5, 0.4, 0.1], strict=True)]
    frame = spark.createDataFrame(rows, ["y", "probability", "judge"])
    ev = pe.evaluate(frame, label="y", probabilities="probability", missing="drop")
    assert ev.value("brier") == pytest.approx((0.2**2 + 0 + 0.9**2) / 3)


def test_input_checks_see_every_partition(spark):
    rows = in_spark(
        spark, pl.DataFrame({"y": [0, 1, 1], "s": [0.2, None, float("nan")], "text": ["0.1", "0.2", "high"]})
    )
    for data, score, message in [
        (rows, "s", "missing in 2 rows"),
        (rows, "text", "high"),
        (rows.limit(0), "s", "no rows"),
    ]:
        with pytest.raises(pe.PolarevalError, match=message):
            pe.evaluate(data, label="y", score=score)


def test_what_needs_rows_says_so_and_the_report_does_without(spark, tmp_path):
    long = tables.binary(0, 300).with_row_index("id").cast({"id": pl.Int64}).unpivot(["s", "t"], index=["id", "y", "g"])
    ev = pe.evaluate(in_spark(spark, long), label="y", score="value", model="variable", id="id", segments="g")
    with pytest.raises(NeedsRows, match="Pivot in Spark"):
        ev.compare()
    with pytest.raises(NeedsRows, match="beyond its own row"):
        ev.metrics(by=pl.col("id") > pl.col("id").mean())
    assert "approximate" in ev.report(tmp_path / "report.html").read_text().lower()
