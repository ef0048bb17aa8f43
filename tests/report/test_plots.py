"""`ev.plot` gives ordinary Altair charts that draw the right points."""

import html
import re

import altair as alt
import numpy as np
import polars as pl
import pytest
import vl_convert
from scipy.integrate import trapezoid
from sklearn.metrics import roc_curve

import polareval as pe
from polareval.report import painter

NAMES = [
    "roc",
    "pr",
    "confusion",
    "scores",
    "thresholds",
    "calibration",
    "gains",
    "decision_curve",
    "folds",
    "segments",
    "trend",
]


def drawn(chart):
    return html.unescape(vl_convert.vegalite_to_svg(chart.to_dict(), allowed_base_urls=[]))


def points(chart):
    return pl.DataFrame(chart.data["values"])


@pytest.mark.parametrize("name", NAMES)
def test_every_chart_validates_and_can_be_restyled_and_combined(healthy, name):
    evaluation = pe.evaluate(healthy(600), "y", score="s", fold="fold", segments="region", time="day")
    chart = getattr(evaluation.plot, name)()
    assert isinstance(chart, alt.LayerChart)
    restyled = (chart.properties(width=123, title="Mine").interactive() | chart).configure_title(color="red")
    assert ">Mine<" in drawn(restyled)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("decision_curve", "trend")])
def test_every_chart_suits_several_models_and_classes(party, name):
    assert "forest" in drawn(getattr(party.plot, name)())


def test_a_thinned_roc_curve_holds_exact_points_from_corner_to_corner(healthy):
    rows = healthy(20_000, prevalence=0.01)
    curve = points(pe.evaluate(rows, "y", score="s").plot.roc())
    fpr, recall, _ = roc_curve(rows["y"], rows["s"], drop_intermediate=False)
    assert curve.height < 300
    assert set(curve.select("x", "y").rows()) <= set(zip(fpr, recall, strict=True))
    assert trapezoid(curve["y"], curve["x"]) == pytest.approx(trapezoid(recall, fpr), abs=0.002)


def test_the_confusion_chart_holds_every_cell(tallied):
    cells = points(tallied(m=(55, 0, 5, 15)).plot.confusion())
    assert cells.select("actual", "predicted", "count").rows() == [
        ("0", "0", 15),
        ("0", "1", 0),
        ("1", "0", 5),
        ("1", "1", 55),
    ]


def test_a_model_keeps_its_colour_when_drawn_alone(visits):
    assert "#009e73" in drawn(visits.plot.scores("naive_bayes"))


def test_odd_names_are_drawn_as_text(oddly_named, odd_names):
    for chart in (oddly_named.plot.roc(), oddly_named.plot.segments()):
        picture = drawn(chart).replace("\u200b", "")
        assert all(f">{name}<" in picture for name in [*odd_names[:-1], r"nul\x00esc\x1b\n\ufffe"])
    assert drawn(oddly_named.plot.roc()).count('aria-roledescription="line mark"') == len(odd_names)
    assert "toString" in drawn(oddly_named.plot.confusion("constructor"))


@pytest.mark.parametrize(
    ("name", "need"), [("roc", "scores"), ("folds", "fold="), ("segments", "segments="), ("trend", "time=")]
)
def test_a_chart_without_its_data_says_what_it_needs(tallied, name, need):
    with pytest.raises(pe.PolarevalError, match=need):
        getattr(tallied(m=(4, 1, 1, 4)).plot, name)()


def test_long_class_names_that_begin_alike_can_be_told_apart():
    names = [f"Department of customer services and billing - {end}" for end in ("refunds", "late fees", "cards")]
    picture = drawn(pe.evaluate({"y": names, "p": names}, "y", prediction="p").plot.confusion())
    assert all(picture.count(f">{name}<") == 2 for name in names)


def test_tiny_risks_are_spread_over_the_calibration_plot(healthy):
    chart = pe.evaluate(healthy(60_000, prevalence=0.004), "y", score="s").plot.calibration()
    dots = re.findall(r'"circle" transform="translate\(([\d.]+),', drawn(chart))
    assert len(dots) == 10
    assert np.diff(sorted(map(float, dots))).min() > 5  # pixels


@pytest.mark.parametrize("name", ["roc", "pr", "scores", "thresholds", "calibration", "gains", "confusion"])
def test_each_tag_gets_a_panel(name):
    rows = {"cats": [1, 0, 1, 0], "dogs": [1, 1, 0, 0], "p": [0.9, 0.2, 0.6, 0.7], "q": [0.8, 0.3, 0.4, 0.1]}
    evaluation = pe.evaluate(rows, {"cat": "cats", "dog": "dogs"}, probabilities={"cat": "p", "dog": "q"})
    picture = drawn(getattr(evaluation.plot, name)())
    assert "cat<" in picture and "dog<" in picture


def test_the_process_that_gets_a_head_start_draws_the_same_chart(oddly_named):
    spec = oddly_named.plot.roc().to_dict()
    with painter.head_start():
        elsewhere = painter.svg(spec)
    assert re.sub(r"clip\d+", "", elsewhere) == re.sub(r"clip\d+", "", painter.svg(spec))


def test_folds_may_be_durations():
    rows = pl.DataFrame({"y": [0, 1] * 4, "s": [0.2, 0.7] * 4}).with_columns(f=pl.duration(days=pl.row_index() // 4))
    assert "1 day" in drawn(pe.evaluate(rows, "y", score="s", fold="f").plot.folds())


def test_an_unknown_class_suggests_the_right_one(party):
    with pytest.raises(pe.PolarevalError, match='Did you mean "democrat"'):
        party.plot.roc(of="democrats")
