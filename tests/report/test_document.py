"""Which sections a report has, what they hold, and how users change them."""

import base64
import html
import json
import logging
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import vl_convert
from cmarkgfm import github_flavored_markdown_to_html as markdown_to_html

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
    expected = "conclusions data models curves calibration benefit thresholds folds segments trend methods"
    assert sections(page) == expected.split()
    assert set(re.findall(r'href="#(\w+)"', page)) == set(expected.split())


def test_the_default_threshold_stands_beside_youdens(written):
    rows = pl.DataFrame({"y": [0, 0, 0, 1, 0, 1, 1, 1], "s": [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.6, 0.9]})
    text = words(written(pe.evaluate(rows, "y", score="s", confidence=None)))
    assert "0.5 default 0.500 0.500 0.000" in text
    assert "0.45 best 0.750 0.750 0.000" in text


def test_the_named_metric_organises_the_report(visits, written):
    text = words(written(visits.with_threshold(0.5), metric="recall", require=["precision >= 0.6"]))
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
    assert "Share of the actual class p 17 71 40 100.0%" in words(page)


def test_page_one_has_at_most_five_findings_and_the_rest_follow(healthy, written):
    west = pl.col("region") == "west"
    rows = healthy().with_columns(s=pl.when(west | (pl.col("fold") == 1)).then("noise").otherwise(pl.col("s") ** 3))
    rows = rows.with_columns(s=pl.when(pl.int_range(pl.len()) > 200).then("s"))
    evaluation = pe.evaluate(rows, "y", score="s", threshold=0.5, fold="fold", segments="region", missing="drop")
    first, further = (re.findall(r'data-code="(\w+)"', part) for part in written(evaluation).split('id="further"'))
    assert len(first) == 6 and further
    assert first + further == evaluation.findings()["code"].to_list()


def test_every_contender_has_its_classes_gaps_and_held_out_threshold(party, visits, written):
    classes = words(written(party)).split("Class by class")[1].split("Curves by class")[0]
    assert classes.count("forest") == classes.count("logistic") == 3
    text = words(written(visits.with_threshold(0.3), metric="roc_auc"))
    assert "logistic" in text.split("Gaps between groups")[1].split("Definitions")[0]
    for held_out in visits.best_threshold().filter(pl.col("model") != "naive_bayes")["held_out"]:
        assert f" {held_out:.3f} " in text.split("Held out")[1]


def test_classes_and_folds_are_in_a_readers_order(written):
    label = np.tile(["low", "medium", "high"], 100)
    rows = pl.DataFrame({"y": label, "p": label, "fold": [f"Fold{row % 10 + 1}" for row in range(300)]})
    text = words(written(pe.evaluate(rows, "y", prediction="p", fold="fold")))
    assert "Actual low medium high" in text
    assert "Fold1 Fold2 Fold3" in text and "Fold9 Fold10" in text


def test_ordered_classes_and_unanswered_rows_get_their_sections(written):
    rows = pl.DataFrame({"y": ["c", "b", "a", "a"] * 25, "p": ["c", "a", "a", "dunno"] * 25})
    page = written(pe.evaluate(rows, "y", prediction="p", classes=["c", "b", "a"]))
    assert {"order", "answers"} <= set(sections(page))
    assert "Actual c b a (no answer)" in words(page)
    assert re.search(r"p 25 25.0% 0.500 [\d. to]+ 0.667 a", words(page))


def test_tags_get_a_section_in_place_of_the_confusion_matrix(written):
    rows = pl.DataFrame({"y": [["a"], ["a", "b"], ["b"], []] * 20, "p": [["a"], ["a"], ["b"], ["a"]] * 20})
    page = written(pe.evaluate(rows, "y", prediction="p"))
    assert sections(page) == ["conclusions", "data", "models", "tags", "methods"]
    assert "gets every tag right in 50% of the rows" in words(page)


def test_samples_stand_side_by_side(healthy, written):
    rows = healthy().with_columns(part=pl.col("region").replace({"east": "train", "north": "test", "west": "later"}))
    text = words(written(pe.evaluate(rows, "y", score="s", sample="part"))).split("Each sample by itself")[1]
    assert f"train not judged {rows.filter(part='train').height:,} " in text
    assert f"later {rows.filter(part='later').height:,} " in text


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
        ("r.docx", {}, r"\.html, \.pdf, \.md or \.json"),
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


def test_html_needs_no_pango_and_a_pdf_says_what_to_install(tmp_path):
    script = """
import sys, cffi, polars as pl, polareval as pe
def missing(self, name, *flags):
    raise OSError(f"cannot load library {name!r}")
cffi.FFI.dlopen = missing
evaluation = pe.evaluate(pl.DataFrame({"y": [0, 1], "s": [0.2, 0.7]}), "y", score="s")
evaluation.report("r.html")
assert "weasyprint" not in sys.modules
try:
    evaluation.report("r.pdf")
except pe.PolarevalError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.startswith("A PDF needs the Pango library: apt install")
    assert [path.name for path in tmp_path.iterdir()] == ["r.html"]


def test_json_holds_the_same_findings_and_unrounded_numbers(visits, tmp_path):
    found = json.loads(visits.report(tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert [row["text"] for row in (found["verdict"], *found["findings"])] == visits.findings()["text"].to_list()
    assert found["ranking"] == visits.rank().to_dicts()
    blocks = {section["id"]: section["blocks"] for section in found["sections"]}
    assert blocks["models"][0]["rows"][0]["cells"]["roc_auc"]["value"] == visits.value("roc_auc", "boosting")
    assert "<svg" in vl_convert.vegalite_to_svg(blocks["curves"][0]["figures"][0]["chart"], allowed_base_urls=[])


def test_json_spells_out_infinity(tallied, tmp_path):
    found = json.loads(tallied(m=(5, 0, 15, 80)).report(tmp_path / "r.json", metric="lr_positive").read_text())
    assert found["ranking"][0]["value"] == "Infinity"


def test_markdown_opens_with_the_verdict_and_has_real_tables(visits, tmp_path):
    page = markdown_to_html(visits.report(tmp_path / "r.md").read_text("utf-8"))
    assert words(page).startswith(f"Predicting “frequent” {visits.findings()['text'][0]}")
    assert "<td>boosting</td>" in page and "|" not in page


@pytest.mark.parametrize(
    "name",
    [
        "a|b",
        "*a* _b_ `c` ~~d~~",
        "[a](b) ![c](d)",
        "<img src=x>&amp;",
        "a\\",
        "# a",
        "1. a",
        "- a",
        "www.a.org http://b.org a@b.org",
    ],
)
def test_a_name_stays_text_in_markdown(tallied, tmp_path, name):
    pages = []
    for own in (name, "plain"):
        path = tallied(**{own: (40, 10, 10, 40), "other": (30, 10, 20, 40)}).report(tmp_path / "r.md", title=own)
        pages.append(markdown_to_html(path.read_text("utf-8")).replace("\u200b", ""))
    assert re.findall(r"<\w+", pages[0]) == re.findall(r"<\w+", pages[1])
    assert words(pages[0]).count(name) >= words(pages[1]).count("plain") > 3


def test_markdown_leaves_out_sections_to_fit_a_comment(healthy, tmp_path):
    rows = healthy(900).with_columns(pl.format("{}" + "_" * 15_000, "region").alias("region"))
    text = pe.evaluate(rows, "y", score="s", segments="region").report(tmp_path / "r.md").read_text("utf-8")
    assert len(text) <= 65_536
    assert "left out, to fit a comment" in text and "## Models" in text


def test_a_notebook_shows_the_metrics_with_names_escaped(tallied, oddly_named):
    assert "Precision 0.688 0.579 to 0.778" in words(tallied(m=(55, 25, 5, 15))._repr_html_())
    assert "<img" not in oddly_named._repr_html_()
