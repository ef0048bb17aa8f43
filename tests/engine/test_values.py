"""An evaluation is a value: nothing that is asked of it, or done beside it, changes an answer."""

import gc
import gzip
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression

import polareval as pe
from tests import tables

FRAME = tables.binary(1, 300)


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)])
def test_changing_an_array_afterwards_changes_nothing(kind):
    y, s = np.array([0, 1, 0, 1]), np.array([0.1, 0.9, 0.2, 0.8])
    ev = pe.evaluate(kind({"y": y, "s": s, "g": [1, 1, 2, 2]}), "y", score="s")
    s[:], y[:] = 1 - s, 0
    assert ev.table(["roc_auc", "accuracy"]).row(0) == ("s", 4, 1, 1)
    assert ev.table("accuracy", by="g")["accuracy"].to_list() == [1, 1]


def test_threads_can_ask_for_different_columns(tmp_path):
    FRAME.with_columns((pl.col("k") + i).alias(f"by{i}") for i in range(16)).write_parquet(tmp_path / "rows.parquet")
    shared = pe.evaluate(tmp_path / "rows.parquet", "y", score="s")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda i: shared.metrics(by=f"by{i}").drop(f"by{i}"), range(16)))
    for one in found:
        assert_frame_equal(one, pe.evaluate(FRAME, "y", score="s").metrics(by="k").drop("k"))


@pytest.mark.parametrize("kind", ["polars", "pandas", "gzip"])
def test_a_pickle_is_a_copy_whatever_was_asked_before(kind, tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(FRAME.write_csv().encode()))
    source = {"polars": FRAME, "pandas": FRAME.to_pandas(), "gzip": tmp_path / "rows.csv.gz"}[kind]
    ev = pe.evaluate(source, "y", score=["s", "t"], segments="g")
    size = len(pickle.dumps(ev))
    answers = [ev.metrics(by="k"), ev.compare(), ev.segments()]
    assert len(pickle.dumps(ev)) == size
    copy = pickle.loads(pickle.dumps(ev))
    del ev
    gc.collect()
    for found, expected in zip([copy.metrics(by="k"), copy.compare(), copy.segments()], answers, strict=True):
        assert_frame_equal(found, expected)


def test_memory_does_not_grow_with_the_thresholds_tried():
    ev = pe.evaluate(tables.binary(0, 6000).with_columns(g=pl.int_range(pl.len()) // 3), "y", score="s")

    def sweep(times):
        for threshold in np.linspace(0.1, 0.9, times):
            ev.with_threshold(threshold).table("f1", by="g")

    assert peak_megabytes(lambda: sweep(40)) < 2 * peak_megabytes(lambda: sweep(2))


def test_memory_follows_the_filled_cells():
    """A dense tally of these classes and groups would take 640 MB."""
    row = pl.int_range(40_000)
    frame = pl.select(y=row % 20_000, p=(row + row % 2) % 20_000, g=row // 40)
    ev = pe.evaluate(frame, "y", prediction="p")
    assert peak_megabytes(lambda: ev.metrics(["accuracy", "f1_macro"], by="g")) < 100


@pytest.mark.parametrize("name", ["__g", "__key0", "__pull0", "__derived0_0", "__column0", "g", "key0", "^s$"])
def test_the_name_of_a_column_never_matters(name):
    def answers(score):
        ev = pe.evaluate(FRAME.drop("g").rename({"s": score}), "y", score={"s": score, "t": "t"})
        return ev.compare(by="k")

    assert_frame_equal(answers(name), answers("s"))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"weight": pl.col("w") * 1e170}, "too far from 1"),
        ({"weight": pl.col("w") * 1e-170}, "too far from 1"),
        ({"count": pl.col("k") * 2**61}, "too many to count"),
    ],
)
def test_amounts_that_would_overflow_are_refused(roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(FRAME, "y", score="s", **roles)


def test_a_fold_counts_its_own_rows_however_it_is_named():
    from sklearn.model_selection import RepeatedKFold

    folds = RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)
    ev = pe.cross_validate({"m": LogisticRegression()}, FRAME, label="y", features=["s"], cv=folds)
    for by in ("fold", pl.col("fold"), pl.col("fold").cast(pl.String)):
        assert set(ev.table("f1", by=by)["n"]) == {100}
    assert ev.table("f1", by=pl.col("fold") > 0)["n"].item() == 300


@pytest.mark.filterwarnings("error")
def test_rows_that_are_left_out_may_hold_anything():
    frame = tables.multiclass(0, 80)
    holed = pl.concat([frame, frame[:5].with_columns(y=pl.lit(None, pl.String), p_a=float("nan"))])
    models = {"p": tables.PROBABILITIES, "q": {name: f"q_{name}" for name in tables.CLASSES}}
    names = ["roc_auc_ovo", "log_loss", "top2_accuracy"]
    found, expected = (
        pe.evaluate(rows, "y", probabilities=models, missing="drop").compare(names) for rows in (holed, frame)
    )
    assert_frame_equal(found, expected)
