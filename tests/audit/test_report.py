"""The night's report and the index say what happened, in order, and users' names stay text."""

import re
import shutil
from html import unescape

import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.audit.history.store import History
from polareval.audit.outputs import trends
from tests.audit.streams import MONTH, rule, stream


def text_of(path):
    html = re.sub(r"(?s)<(style|script|nav|svg)\b.*?</\1>", "", path.read_text())
    return " ".join(unescape(re.sub("<[^>]+>", " ", html)).split())


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text)


@pytest.fixture(scope="module")
def sample(samples, tmp_path_factory):
    """The sample audit, with a missed night, two broken ones and one that waits for labels."""
    folder = tmp_path_factory.mktemp("sample")
    shutil.copy(samples / "churn.parquet", folder)
    config = (samples / "audit.toml").read_text()
    for day, formats in {17: "[]", 19: "[]", 20: '["html"]', 21: '["html", "pdf"]', 30: '["html"]'}.items():
        (folder / "audit.toml").write_text(config.replace('["html"]', formats))
        result = pe.run_audit(folder / "audit.toml", f"2026-04-{day}")
        assert not any("report" in note for note in result.notes)
    return folder / "audits"


def test_the_sample_break_is_caught_on_its_first_night_and_only_where_it_is(sample):
    failed = pe.audit_history(sample).filter(status="fail")
    assert failed.select("model", "segment", pl.col("since").cast(str)).unique().rows() == [
        ("champion", "region = west", "2026-04-20")
    ]


def test_the_report_gives_the_verdict_then_failures_then_trends_then_the_evaluation(sample):
    first, second = (text_of(sample / f"2026-04-{day}" / "report.html") for day in (20, 21))
    sentence = "ROC AUC of champion in region = west is"
    assert in_order(first, "Failed. 2 of 20", f"New {sentence}", "Night by night", "Checks", "Conclusions")
    assert in_order(second, f"Continuing {sentence}", "Failing since 2026-04-20")
    assert "Crosses mark failed nights" in first


def test_the_pdf_opens_with_the_verdict(sample):
    page = " ".join(PdfReader(sample / "2026-04-21" / "report.pdf").pages[0].extract_text().split())
    assert in_order(page, "churn, 2026-04-21", "2 of 20 checks failed") and "region = west" in page


def test_a_night_that_waits_for_labels_says_so_and_what_was_left_failing(sample):
    text = text_of(sample / "2026-04-30" / "report.html")
    assert in_order(text, "Continuing Score PSI", "Not judged", "ROC AUC", "2,000 rows are waiting")


def test_the_metrics_file_holds_models_and_segments(sample, samples):
    night = pl.read_parquet(samples / "churn.parquet").filter(pl.col("scored_at").dt.to_string("%F") == "2026-04-20")
    stored = pl.read_parquet(sample / "2026-04-20" / "metrics.parquet").filter(model="champion", metric="roc_auc")
    values = dict(stored.select("level", "value").iter_rows())
    for level, rows in {None: night, "west": night.filter(region="west")}.items():
        assert values[level] == pytest.approx(roc_auc_score(rows["churned"], rows["champion"]))


def test_the_index_shows_every_night_and_links_to_it(sample):
    assert "2 passed 3 failed 0 could not run 9 missed" in text_of(sample / "index.html")
    links = set(re.findall(r'href="(\d[^"]+)"', (sample / "index.html").read_text()))
    assert len(links) == 5 and all((sample / link).is_file() for link in links)


def test_in_a_browser_names_stay_text_and_pages_fit_a_phone(audit, nights, program):
    name = "</title><img src=x onerror=alert(1)>"
    frame = nights(broken=[6], where="west").with_columns(pl.col("region").replace("west", name))
    rules = '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\nby = "region"'
    audit.write(frame.rename({"gbm": "constructor"}), rules, score="constructor", formats=["html"]).run(6)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.set_viewport_size({"width": 375, "height": 700})
        for path in ("index.html", "2026-03-06/report.html"):
            page.goto((audit.output / path).as_uri())
            assert name in page.inner_text(".events") and page.locator("img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("figure svg").first.locator(".mark-line path").count() > 0


def test_a_failing_night_starts_from_the_model_and_segment_that_failed(sample):
    text = text_of(sample / "2026-04-20" / "report.html")
    changed = "What changed", "champion in region = west", "Prevalence", "The other models", "challenger"
    assert in_order(text, "Likeliest cause. The scores of champion", *changed, "the population stability index")
    assert "challenger" not in text.rpartition("Conclusions")[2]


def test_a_night_links_to_the_index_and_its_neighbours(sample):
    page = (sample / "2026-04-21" / "report.html").read_text()
    assert re.findall(r'href="\.\./([^"]+)"', page) == [
        "2026-04-20/report.html",
        "index.html",
        "2026-04-30/report.html",
    ]


def test_a_chart_breaks_at_missed_nights_stays_after_a_recovery_and_has_no_passed_night_past_its_line(audit):
    frame = stream(45, [0.85] * 39 + [0.5] + [0.85] * 5, rows=400)
    audit.write(frame, rule(max_drop=0, by="region"), window=MONTH).run(41, since=29)
    audit.run(45)
    history = History(audit.output)
    figures = list(trends.figures(history, history.get(audit.day(45))))
    assert sorted(figure.title for figure in figures) == ["ROC AUC in region = east", "ROC AUC in region = west"]
    points = pl.DataFrame(figures[0].chart.data["values"], infer_schema_length=None)
    own, line = (points.filter((pl.col("series") == "gbm") == ours) for ours in (True, False))
    assert own["y"].is_null().to_list() == [False] * 13 + [True] * 3 + [False]
    assert (own["y"] < line["y"]).arg_true().to_list() == own["failed"].arg_true().to_list() == [11]
