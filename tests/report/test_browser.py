"""The HTML report in Chromium."""

import re
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def opened(program):
    """Open a file, and fail on any console message, error, dialog or further request."""
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        @contextmanager
        def open_page(path, **options):
            page, events = browser.new_page(**options), []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda happened: events.append(happened))
            page.on("request", lambda request: events.append(request.url))
            page.goto(path.as_uri())
            yield page
            page.close()
            assert events == [path.as_uri()]

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def report(visits, tmp_path_factory):
    return visits.report(tmp_path_factory.mktemp("report") / "visits.html")


def test_the_slider_shows_the_true_counts_at_each_threshold(opened, report, samples):
    rows = pl.read_csv(samples / "visits.csv")
    with opened(report) as page:
        seen = set()
        for model, keys in [
            ("boosting", []),
            ("boosting", ["PageDown"] * 3),
            ("logistic", ["Home", "PageUp"]),
        ]:
            page.select_option(".explorer select", model)
            for key in keys:
                page.press(".explorer input", key)
            threshold = float(page.inner_text(".explorer output").split()[0])
            tn, fp, fn, tp = cells = confusion_matrix(rows["frequent"], rows[model] >= threshold).ravel()
            assert page.locator(".explorer .matrix td span").all_inner_texts() == [f"{n:,}" for n in cells]
            assert page.inner_text("[data-rate=recall]") == f"{tp / (tp + fn):.3f}"
            assert page.inner_text("[data-rate=fpr]") == f"{fp / (fp + tn):.3f}"
            seen.add(threshold)
        assert len(seen) == 3


def test_the_slider_has_a_scale_reaches_round_thresholds_and_keeps_its_place(opened, report):
    with opened(report) as page:
        assert page.locator(".explorer .ruler span").all_inner_texts() == ["0", "0.2", "0.4", "0.6", "0.8", "1"]
        page.press(".explorer input", "End")
        assert page.inner_text(".explorer output") == "1"
        for _ in range(145):
            if page.inner_text(".explorer output") != "0.3":
                page.press(".explorer input", "ArrowLeft")
        page.select_option(".explorer select", "logistic")
        assert page.inner_text(".explorer output") == "0.3"


def test_a_phone_shows_the_first_caution_and_keeps_row_names_in_view(opened, visits, tmp_path):
    with opened(visits.with_threshold(0.5).report(tmp_path / "r.html"), viewport={"width": 360, "height": 640}) as page:
        caution = page.locator(".findings li:has(.warning) b").first.bounding_box()
        assert caution["y"] + caution["height"] < 640
        table = page.locator("#models ~ .scroll").first
        before = table.locator("tbody th").first.bounding_box()["x"]
        assert table.evaluate("box => box.scrollLeft = 200") == 200
        assert table.locator("tbody th").first.bounding_box()["x"] == before


def test_a_dark_scheme_turns_the_page_and_its_charts(opened, report):
    def brightness(locator, style):
        colour = locator.first.evaluate(f"element => getComputedStyle(element).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    with opened(report, color_scheme="dark") as page:
        assert brightness(page.locator("body"), "backgroundColor") < 40
        assert brightness(page.locator(".verdict"), "color") > 200
        assert brightness(page.locator("svg text"), "fill") > 150


def test_the_contents_lead_to_each_section(opened, report):
    with opened(report) as page:
        assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
        page.click("nav >> text=Segments")
        assert 0 <= page.locator("#segments").bounding_box()["y"] < 100


def test_it_reads_without_javascript_and_every_chart_is_described(opened, report):
    with opened(report, java_script_enabled=False) as page:
        assert "leads on ROC AUC" in page.inner_text(".verdict")
        assert page.locator(".explorer").is_hidden()
        charts = page.locator("svg[role=img]:visible").all()
        assert len(charts) == 10
        assert all(chart.bounding_box()["height"] > 100 for chart in charts)
        assert all("“" in chart.locator("title").text_content() for chart in charts)


def test_nothing_is_wider_than_a_phone(opened, report):
    with opened(report, viewport={"width": 360, "height": 740}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("svg").first.bounding_box()["width"] > 300


def test_odd_names_stay_text(opened, oddly_named, odd_names, tmp_path):
    path = oddly_named.report(tmp_path / "odd.html", title="</title><script>alert(1)</script>")
    with opened(path, viewport={"width": 360, "height": 740}) as page:
        legend = {
            text.replace("\u200e", "") for text in page.locator(".legend").first.locator(".named").all_inner_texts()
        }
        assert legend == {*odd_names[:-1], r"nul\x00esc\x1b\n\ufffe"}
        assert page.locator("svg").first.locator(".mark-line path").count() == len(odd_names)
        assert page.locator("img, td b, th b").count() == 0
        assert not any("constructor" in text for text in page.locator("svg text").all_text_contents())
        assert page.title() == "</title><script>alert(1)</script>"
        assert page.locator(".explorer").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
