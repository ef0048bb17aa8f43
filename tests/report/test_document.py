"""Which sections a report has, what they hold, and how users change them."""

import base64
import html
import logging
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import polareval as pe


@pytest.fixture
def written(tmp_path):
    return lambda evaluation, **options: evaluation.report(tmp_path / "r.html", **options).read_text("utf-8")


def sections(page):
    return re.findall(r'<h2 id="(\w+)"', page)


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style|svg).*?</\1>|<[^>]+>", " ", page)).split())


def test_predictions_alone_give_only_the_sections_that_they_support(tallied, written):
    page = written(tallied(spam=(55, 25, 5, 15)))
    assert sections(page) == ["conclusions", "data", "models", "confusion", "methods"]
    assert "0 15 37.5% 25 62.5% 1 5 8.3% 55 91.7%" in words(page)
    assert "1 0.688 0.917 0.786 60" in words(page)
    assert "<script" not in page


def test_every_role_adds_its_section_and_every_link_has_a_target(healthy, written):
    page = written(pe.evaluate(healthy(600), "y", score=["s", "noise"], fold="fold", segments="region", time="day"))
    expected = "conclusions data models confusion curves thresholds calibration folds segments trend methods"
    assert sections(page) == expected.split()
    assert set(re.findall(r'href="#(\w+)"', page)) == set(expected.split())


def test_the_threshold_in_use_stands_beside_youdens(written):
    rows = pl.DataFrame({"y": [0, 0, 0, 1, 0, 1, 1, 1], "s": [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.6, 0.9]})
    text = words(written(pe.evaluate(rows, "y", score="s", confidence=None)))
    assert "0.5 in use 0.500 0.500 0.000" in text
    assert "0.45 best 0.750 0.750 0.000" in text


def test_the_named_metric_organises_the_report(visits, written):
    text = words(written(visits, metric="recall", require=["precision >= 0.6"]))
    for phrase in (
        "Ranked by recall",
        "best for recall among",
        "recall, fold by fold",
        "Worst first by recall",
    ):
        assert phrase in text


def test_segments_run_from_worst_to_best_with_a_small_one_marked_and_last(healthy, written):
    tiny, west = pl.int_range(pl.len()) < 12, pl.col("region") == "west"
    rows = healthy().with_columns(
        region=pl.when(tiny).then(pl.lit("tiny")).otherwise("region"),
        s=pl.when(tiny).then(1 - pl.col("y")).when(west).then("noise").otherwise("s"),
    )
    table = words(written(pe.evaluate(rows, "y", score="s", segments="region"))).split("By region")[1]
    order = re.findall(r"west|east|north|tiny small group", table)[:4]
    assert (order[0], order[-1]) == ("west", "tiny small group")


def test_many_classes_list_their_confusions_instead_of_a_matrix(written):
    label = np.arange(4000) % 100
    page = written(pe.evaluate(pl.DataFrame({"y": label, "p": np.where(label == 17, 71, label)}), "y", prediction="p"))
    assert 'class="matrix' not in page
    assert "Share of the actual class 17 71 40 100.0%" in words(page)


def test_ten_thousand_levels_make_a_short_table(healthy, written):
    rows = healthy(30_000).with_columns(shop=pl.format("shop {}", pl.int_range(pl.len()) % 10_000))
    page = written(pe.evaluate(rows, "y", score="s", segments="shop"))
    assert "“(other)” pools the rarer levels" in page
    assert len(page) < 300_000


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [1], "s": [0.5]},
        {"y": [0, 0, 0], "s": [0.1, 0.6, 0.3]},
        {"y": [0, 1, 0, 1], "s": [0.0, 0.0, 0.0, 0.0]},
        {"y": [0, 1, 0, 1], "s": [-np.inf, np.inf, 3.0, -2.0]},
    ],
    ids=["one row", "one class", "constant", "infinite"],
)
def test_a_degenerate_table_gets_a_report_without_stray_words(columns, written):
    rows = pl.DataFrame(columns).with_columns(group=pl.lit(None, pl.String), fold=1)
    text = words(written(pe.evaluate(rows, "y", score="s", segments="group", fold="fold")))
    assert "too few rows" in text
    assert not re.search(r"\b(nan|inf|null|None(?! does))\b", text)


def test_a_template_folder_overrides_a_block_and_adds_a_logo_and_a_signoff(tallied, written, tmp_path):
    (tmp_path / "logo.png").write_bytes(b"picture")
    (tmp_path / "report.html.j2").write_text(
        '{% extends "polareval/report.html.j2" %}{% import "macros.html.j2" as m %}'
        '{% block logo %}<img src="{{ embed("logo.png") }}">{% endblock %}'
        "{% block data %}Recall {{ report.estimates[report.leader].recall.value | number }}!{% endblock %}"
        '{% block closing %}{{ m.signoff(["Prüferin"]) }}{% endblock %}',
        "utf-8-sig",
    )
    page = written(tallied(m=(4, 1, 1, 4)), templates=tmp_path)
    assert f"data:image/png;base64,{base64.b64encode(b'picture').decode()}" in page
    assert "Recall 0.800!" in page and "Prüferin" in page
    assert sections(page) == ["conclusions", "models", "confusion", "methods", "signoff"]
    assert 'href="#signoff"' in page


@pytest.mark.parametrize(
    ("template", "message"),
    [("\n{% if %}", "line 2"), ("{{ report.nothing }}", "nothing"), ('{{ embed("lost.png") }}', "lost.png")],
)
def test_a_broken_template_is_explained_and_the_old_report_kept(tallied, tmp_path, template, message):
    (tmp_path / "report.html.j2").write_text(template)
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(pe.PolarevalError, match=message):
        tallied(m=(4, 1, 1, 4)).report(tmp_path / "r.html", templates=tmp_path)
    assert (tmp_path / "r.html").read_text() == "old"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("r.docx", {}, r"\.html or \.pdf"),
        ("r.pdf", {"paper": "A5"}, "paper size"),
        ("r.html", {"templates": "nowhere"}, "template folder"),
        ("r.html", {"metric": "recal"}, 'Did you mean "recall"'),
        ("r.html", {"require": "precision is high"}, "requirement"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(visits, tmp_path, caplog, name, options, message):
    with caplog.at_level(logging.INFO, "polareval"), pytest.raises(pe.PolarevalError, match=message):
        visits.report(tmp_path / name, **options)
    assert not caplog.records and not list(tmp_path.iterdir())


def test_html_needs_neither_pango_nor_altair_and_a_pdf_says_what_to_install(tmp_path):
    script = """
import sys, cffi, polars as pl, polareval as pe
def missing(self, name, *flags):
    raise OSError(f"cannot load library {name!r}")
cffi.FFI.dlopen = missing
evaluation = pe.evaluate(pl.DataFrame({"y": [0, 1], "s": [0.2, 0.7]}), "y", score="s")
evaluation.report("r.html")
assert not {"altair", "scipy", "weasyprint"} & sys.modules.keys()
try:
    evaluation.report("r.pdf")
except pe.PolarevalError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.startswith("A PDF needs the Pango library: apt install")
    assert [path.name for path in tmp_path.iterdir()] == ["r.html"]


def test_a_notebook_shows_the_metrics_with_names_escaped(tallied, oddly_named):
    assert "Precision 0.688 0.579 to 0.778" in words(tallied(m=(55, 25, 5, 15))._repr_html_())
    assert "<img" not in oddly_named._repr_html_()
