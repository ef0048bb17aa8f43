"""Tallies on the grid merge, and keep to the bound that they state."""

import re
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.engine.reduce import grid
from polareval.inputs import sources
from polareval.inputs.rows import Rows, merge
from tests import tables

SHAPES = {
    "even": lambda logit: 1 / (1 + np.exp(-logit)),
    "near 0": lambda logit: 1 / (1 + np.exp(14 - logit)),
    "near 1": lambda logit: 1 / (1 + np.exp(-14 - logit)),
    "logits": lambda logit: 30 * logit,
    "few values": np.round,
    "too close for the grid": lambda logit: 1000 + logit / 10,
}


def shaped(seed, shape, rows):
    frame = tables.binary(seed, rows)
    return frame.with_columns(
        s=SHAPES[shape](frame["y"].to_numpy() + np.random.default_rng(seed + 1).normal(size=rows))
    )


def stated_bound(row):
    return float(re.search(r"^approximate.*within (\S+) of the exact", row["note"])[1])


@given(
    st.lists(
        st.floats(allow_nan=False) | st.floats(0, 1) | st.sampled_from([0.5, 0.49999999, 1.0, -0.0]),
        min_size=2,
    )
)
def test_cells_keep_the_order_of_scores(scores):
    cells = pl.DataFrame({"s": sorted(scores)}).select(grid.cell(pl.col("s"))).to_series()
    assert all(a <= b for a, b in pairwise(cells))


@given(tables.seeds, st.sampled_from(list(SHAPES)), st.sampled_from([None, "w"]))
def test_the_stated_bound_always_holds(seed, shape, weight):
    frame = shaped(seed, shape, 400)
    found = tables.only(pe.evaluate(frame, label="y", score="s", weight=weight, approximate=True).metrics("roc_auc"))
    exact = roc_auc_score(frame["y"], frame["s"], sample_weight=weight and frame[weight])
    assert abs(found["value"] - exact) <= stated_bound(found) + 1e-12


def test_a_row_of_no_weight_does_not_void_the_bound():
    rows = {"y": [0, 1, 0], "s": [1000.1, 1000.2, 5], "w": [1, 2, 0]}
    found = tables.only(pe.evaluate(rows, "y", score="s", weight="w", approximate=True).metrics("roc_auc"))
    assert (found["value"], stated_bound(found)) == (0.5, 0.5)  # the exact AUC is 1


@pytest.mark.parametrize("shape", ["even", "near 0", "near 1", "logits", "few values"])
def test_crowded_scores_are_served_as_well_as_even_ones(shape):
    found = pe.evaluate(shaped(0, shape, 20_000), label="y", score="s", approximate=True).metrics("roc_auc")
    assert stated_bound(tables.only(found)) <= (0 if shape == "few values" else 2e-4)


@given(tables.seeds, st.lists(st.integers(0, 120), max_size=4))
def test_any_split_of_the_rows_merges_to_the_same_results(seed, cuts):
    def results():
        ev = pe.evaluate(tables.binary(seed), label="y", score=["s", "t"], weight="w", count="k", approximate=True)
        return ev.metrics(tables.METRICS, by="g"), ev.curve(), ev.compare(["roc_auc", "f1", "brier"])

    def in_parts(rows, prepare, aggregate, keys):
        parts = (rows.lazy.slice(start, end - start) for start, end in pairwise([0, *sorted(cuts), 120]))
        return merge([aggregate(prepare(part)).collect() for part in parts], keys)

    whole = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rows, "add_up", in_parts)
        for found, expected in zip(results(), whole, strict=True):
            assert_frame_equal(found, expected, rel_tol=1e-6)


def test_counts_and_losses_stay_exact_and_only_ranking_is_marked():
    frame = shaped(1, "even", 5000)
    exact, rough = (
        pe.evaluate(frame, label="y", score="s", threshold=0.61803, approximate=flag) for flag in (False, True)
    )
    names = ["tp", "fp", "f1", "brier", "log_loss", "ece"]
    assert_frame_equal(rough.metrics(names), exact.metrics(names))
    assert rough.metrics(["roc_auc", "gini", "ks", "average_precision"])["note"].str.starts_with("approximate").all()
    assert exact.metrics()["note"].count() == 0
    best = tables.only(rough.best_threshold())
    assert "approximate" in best["note"]
    assert best["threshold"] in frame["s"]
    assert exact.with_threshold(best["threshold"]).value("youden") == approx(best["value"])


@pytest.mark.parametrize("spill", [False, True])
@pytest.mark.parametrize("roles", [{}, {"weight": "w"}, {"cluster": "patient"}])
def test_a_streamed_file_gives_what_a_held_one_gives(tmp_path, monkeypatch, spill, roles):
    tables.binary(2, 3000).with_columns(patient=pl.int_range(pl.len()) // 7).write_parquet(tmp_path / "rows.parquet")

    def results():
        ev = pe.evaluate(tmp_path / "rows.parquet", label="y", score=["s", "t"], segments="g", **roles)
        return ev.checked.rows.held, ev.metrics(tables.METRICS, by="k"), ev.compare(), ev.segments()

    held, *expected = results()
    monkeypatch.setattr(sources, "LARGE_ROWS", 10)
    monkeypatch.setattr("polareval.inputs.rows._BATCH_ROWS", 250)
    if spill:
        monkeypatch.setenv("POLARS_OOC_SPILL_DIR", str(tmp_path))
    mapped, memmap = [], np.memmap
    monkeypatch.setattr(np, "memmap", lambda *given, **named: mapped.append(named["shape"]) or memmap(*given, **named))
    streamed_is_held, *found = results()
    assert held and not streamed_is_held
    assert bool(mapped) == spill
    for one, other in zip(found, expected, strict=True):
        assert_frame_equal(one, other)
