"""What must hold for every metric in the registry, intervals included."""

import polars as pl
import pytest
from hypothesis import given, settings
from polars.testing import assert_frame_equal

import polareval as pe
from polareval.engine.metrics import passes
from polareval.engine.metrics.registry import resolve
from polareval.engine.reduce.steps import stretches
from tests import tables

AVERAGED = [
    f"{name}_{kind}"
    for name in ("f1", "fpr", "roc_auc", "average_precision")
    for kind in ("macro", "weighted", "micro")
]
EVERY = [*(name for name in tables.METRICS if "@threshold" not in name), *AVERAGED, "top2_accuracy"]
RANKING = ["roc_auc", "roc_auc@fpr=0.3", "average_precision", "ks", "average_precision_macro", "ks_weighted"]
RATES = [name for name in EVERY if name not in ("tp", "fp", "fn", "tn")]
problems = pytest.mark.parametrize(
    ("make", "roles"),
    [
        (tables.binary, {"score": "s"}),
        (tables.multiclass, {"probabilities": tables.PROBABILITIES, "classes": tables.CLASSES}),
    ],
)
few = settings(max_examples=6)


def results(frame, roles, names=EVERY, **more):
    return pe.evaluate(frame, label="y", **roles, **more).metrics(names, by="g")


def assert_same(first, second):
    assert_frame_equal(first, second, rel_tol=1e-6, abs_tol=1e-7)


@problems
@few
@given(tables.seeds)
def test_row_order_never_matters(make, roles, seed):
    frame = make(seed)
    assert_same(
        results(frame, roles, weight="w"),
        results(frame.sample(fraction=1, shuffle=True, seed=1), roles, weight="w"),
    )


@problems
@pytest.mark.parametrize("weight", [None, "w"])
@few
@given(tables.seeds)
def test_a_count_stands_for_repeated_rows(make, roles, weight, seed):
    frame = make(seed)
    assert_same(results(frame, roles, count="k", weight=weight), results(tables.repeated(frame), roles, weight=weight))


@problems
@few
@given(tables.seeds)
def test_a_weight_gives_the_value_of_repeated_rows(make, roles, seed):
    frame = make(seed).with_columns(pl.col("k") + 1)
    assert_same(results(frame, roles, weight="k")[["value"]], results(tables.repeated(frame), roles)[["value"]])


@problems
@few
@given(tables.seeds)
def test_the_scale_of_weights_changes_no_rate_and_no_interval(make, roles, seed):
    frame = make(seed)
    assert_same(results(frame, roles, RATES, weight="w"), results(frame, roles, RATES, weight=pl.col("w") * 1e6))
    assert_same(results(frame, roles, RATES), results(frame, roles, RATES, weight=pl.col("w") * 0 + 0.001))


@problems
@few
@given(tables.seeds)
def test_a_group_gives_what_its_rows_give_alone(make, roles, seed):
    frame = make(seed, 60)
    alone = pe.evaluate(frame.filter(g="x"), label="y", **roles).metrics(EVERY)
    assert_same(results(frame, roles).filter(g="x").drop("g"), alone)


@problems
@few
@given(tables.seeds)
def test_values_lie_in_their_intervals_and_limits_or_have_a_reason(make, roles, seed):
    for row in results(make(seed), roles).to_dicts():
        low, high = resolve(row["metric"]).limits
        if row["value"] is None:
            assert row["note"] and row["lower"] is row["upper"] is None, row
        elif row["lower"] is not None:
            assert low <= row["lower"] <= row["value"] + 1e-12 and row["value"] - 1e-12 <= row["upper"] <= high, row
        else:
            assert row["metric"] == "baseline_accuracy" or row["note"], row


@few
@given(tables.seeds)
def test_the_spelling_of_labels_never_matters(seed):
    frame = tables.binary(seed)
    words = frame.with_columns(pl.col("y").replace_strict({1: "Churned", 0: "stayed"}))
    expected = results(frame, {"score": "s"}).drop("class")
    assert_same(results(words, {"score": "s"}, positive="Churned").drop("class"), expected)


@few
@given(tables.seeds)
def test_long_data_gives_what_wide_data_gives(seed):
    frame = tables.binary(seed).with_row_index("id")
    long = frame.unpivot(["s", "t"], index=["id", "y", "g"]).sample(fraction=1, shuffle=True, seed=0)
    wide = pe.evaluate(frame, label="y", score=["s", "t"])
    long = pe.evaluate(long, label="y", score="value", model="variable", id="id")
    assert_same(long.metrics(EVERY, by="g"), wide.metrics(EVERY, by="g"))
    assert_same(long.compare(EVERY), wide.compare(EVERY))


@problems
@pytest.mark.parametrize("weight", [None, "w"])
@few
@given(tables.seeds)
def test_the_sizes_of_batches_blocks_and_stretches_never_matter(make, roles, weight, seed):
    def both():
        ev = pe.evaluate(
            make(seed, 100).with_columns(pl.col("^[sp].*$") + pl.col("w") / 99), label="y", weight=weight, **roles
        )
        return pl.concat([ev.metrics(RANKING), ev.metrics(RANKING, by="g").drop("g")])

    whole = both()
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {
            "inputs.rows._BATCH_ROWS": 25,
            "engine.reduce.sides.BLOCK": 16,
            "engine.reduce.steps._STRETCH": 4,
        }.items():
            patch.setattr(f"polareval.{name}", size)
        pieces, run = [], passes._run
        patch.setattr(passes, "_run", lambda *given: pieces.append(len(stretches(given[1]))) or run(*given))
        assert_same(both(), whole)
    assert max(pieces) > 1 and len(pieces) > 4  # stretches and blocks were both in use


@few
@given(tables.seeds)
def test_rows_that_are_sorted_by_group_give_the_same(seed):
    frame = tables.binary(seed).with_columns(pl.col("g").replace("z", None))
    assert_same(results(frame.sort("g"), {"score": "s"}, weight="w"), results(frame, {"score": "s"}, weight="w"))


def test_the_same_input_gives_the_same_digits():
    frame = tables.binary(1, 200_000)
    first, second = (results(frame, {"score": "s"}, tables.METRICS, weight="w") for _ in range(2))
    assert_frame_equal(first, second, check_exact=True)


def test_without_confidence_there_are_no_intervals():
    found = results(tables.binary(0), {"score": "s"}, confidence=None)
    assert found["lower"].count() == found["upper"].count() == 0 < found["value"].count()
