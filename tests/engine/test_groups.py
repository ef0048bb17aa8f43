"""Rows are numbered and laid out by group as Polars groups them, whatever the keys and the size."""

import multiprocessing
import threading

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.engine.reduce.groups import group_numbers
from polareval.engine.reduce.sides import BLOCK
from polareval.engine.reduce.threads import in_parallel

KEYS = {
    "every Int8": pl.Series([*range(-128, 128)], dtype=pl.Int8),
    "255 with a null": pl.Series([*range(255), None], dtype=pl.UInt8),
    "far from zero": pl.Series([2**40 + 700, 2**40, None, 2**40 + 3], dtype=pl.UInt64),
    "past Int64": pl.Series([2**64 - 1, 2**64 - 3], dtype=pl.UInt64),
    "flags": pl.Series([True, None, False]),
    "dates": pl.Series([20_000, 19_990, None]).cast(pl.Date),
    "text": pl.Series(["b", None, "", "a long name of a level", "B"]),
    "only nulls": pl.Series([None], dtype=pl.String),
    "categories": pl.Series(["z", "m", None, "a"], dtype=pl.Categorical),
    "enum": pl.Series(["low", None, "high"], dtype=pl.Enum(["low", "mid", "high"])),
}


@pytest.mark.parametrize("rows", [2000, BLOCK + 1])
@pytest.mark.parametrize("second", [None, "every Int8", "text"])
@pytest.mark.parametrize("first", KEYS)
def test_groups_are_the_sorted_keys_that_occur(first, second, rows):
    keys = [KEYS[name] for name in (first, second) if name]
    frame = pl.DataFrame({str(i): key.sample(rows, with_replacement=True, seed=i) for i, key in enumerate(keys)})
    groups, numbers = group_numbers(frame.get_columns())
    assert groups.schema == frame.schema
    assert groups.equals(frame.unique().sort(pl.all(), nulls_last=True))
    assert groups[numbers.astype(int)].equals(frame)


@pytest.mark.parametrize("digits", [2, 12])
@pytest.mark.parametrize("groups", [1, 8, 9, 300])
def test_rows_in_many_chunks_reach_their_groups(groups, digits):
    random, rows = np.random.default_rng(0), 2 * BLOCK + 5
    y = random.random(rows) < 0.6
    frame = pl.DataFrame({"y": y, "s": (y + random.normal(size=rows)).round(digits), "g": random.zipf(1.3, rows)})
    frame = frame.with_columns(pl.col("g") % groups, w=pl.col("g") % 5 + 1)
    chunked = pl.concat(frame.iter_slices(70_001), rechunk=False)
    for weight in (None, "w"):
        found = pe.evaluate(chunked, "y", score="s", weight=weight).table("roc_auc", by="g")
        for group in {0, groups // 2, groups - 1}:
            own = frame.filter(g=group)
            expected = roc_auc_score(own["y"], own["s"], sample_weight=weight and own[weight])
            assert found.filter(g=group).select("n", "roc_auc").row(0) == (own.height, approx(expected, abs=1e-10))


def nested_sums():
    return in_parallel(lambda i: sum(in_parallel(lambda j: i * j, range(9), 10**9)), range(40), 10**9)


def test_shared_work_can_nest_and_keeps_its_order():
    assert nested_sums() == [36 * i for i in range(40)]
    assert sum(thread.name.startswith("polareval") for thread in threading.enumerate()) <= pl.thread_pool_size()


def test_an_error_in_any_thread_reaches_the_caller():
    for faulty in range(6):
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda divisor: np.sort(np.arange(10**5)).size // divisor, range(-faulty, 6), 10**9)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    expected = nested_sums()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(nested_sums).get(30) == expected
