"""The PDF report, read back."""

import html
import io
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

import polareval as pe
from polareval.report import document, render


@pytest.fixture(scope="module")
def report(visits, tmp_path_factory):
    return PdfReader(visits.report(tmp_path_factory.mktemp("report") / "visits.pdf", title="Frequent visitors"))


def text_of(page):
    return " ".join(page.extract_text().split())


def edges(program, path):
    """Where each word begins and ends across the page."""
    boxes = subprocess.check_output([program("pdftotext"), "-bbox", path, "-"], text=True)
    return [float(edge) for edge in re.findall(r'x(?:Min|Max)="([-\d.]+)"', boxes)]


def test_page_one_holds_the_conclusions(report, visits):
    first = text_of(report.pages[0]).replace(" ", "")
    for text in visits.findings().filter(model="boosting")["text"]:
        assert "".join(text.split()) in first


def test_the_contents_and_the_bookmarks_point_to_the_right_pages(report):
    contents = text_of(report.pages[0]).split("CONTENTS")[1]
    marks = [mark for mark in report.outline[1] if not isinstance(mark, list)]
    assert len(marks) == 10
    for mark in marks:
        place = report.get_destination_page_number(mark)
        assert mark.title in text_of(report.pages[place])
        assert re.search(rf"{mark.title}[ .]*{place + 1}\b", contents)


def test_a_table_with_many_of_everything_stays_within_twenty_pages_and_two_megabytes(healthy, program, tmp_path):
    random, rows = np.random.default_rng(0), healthy(3000)
    models = {f"model {n}": (pl.col("s") + pl.Series(random.normal(0, 0.02, 3000))).clip(0, 1) for n in range(15)}
    segments = {f"segment {n}": pl.Series(random.integers(20, size=3000)) for n in range(7)}
    roles = {"score": list(models), "segments": list(segments), "fold": "fold", "time": "day", "threshold": 0.3}
    paths = [tmp_path / "many.pdf", tmp_path / "many.html"]
    document.write(pe.evaluate(rows.with_columns(**models, **segments), "y", **roles).checked, paths)
    assert len(PdfReader(paths[0]).pages) <= 20
    assert max(edges(program, paths[0])) < 595 - 45
    assert max(path.stat().st_size for path in paths) < 2_000_000


def test_pages_are_a4_and_numbered_under_a_running_title(report):
    assert [round(side) for side in report.pages[0].mediabox[2:]] == [595, 842]
    for place, page in enumerate(report.pages, 1):
        assert f"Page {place} of {len(report.pages)}" in text_of(page)
        assert "Frequent visitors" in text_of(page)


def test_charts_are_vectors_with_text_that_can_be_selected(report):
    assert not any(page.images for page in report.pages)
    assert any("Predicted probability" in text_of(page) for page in report.pages)


def test_long_names_and_large_numbers_stay_within_the_margins_of_a_letter_page(healthy, program, tmp_path):
    name, column = "W" * 60, "a_long_column_name_" * 3
    rows = healthy(900).with_columns(
        pl.col("s").alias(name),
        pl.format("{}" + "_of_the_country" * 4, "region").alias(column),
        y=pl.when("y").then(pl.lit(name)).otherwise(pl.lit(column)),
        n=1_000_000,
    )
    evaluation = pe.evaluate(rows, "y", score=[name, "noise"], positive=name, segments=column, fold="fold", count="n")
    savings = pe.Metric("savings", lambda c: 90 * c.tp - 10 * c.fp)
    path = evaluation.report(tmp_path / "long.pdf", paper="letter", title=name * 2, metric=savings)
    assert list(PdfReader(path).pages[0].mediabox[2:]) == [612, 792]
    assert all(45 < edge < 612 - 45 for edge in edges(program, path))


def test_names_in_five_scripts_have_their_glyphs(oddly_named, program, tmp_path, caplog):
    for language in ("ko", "bn", "hi", "ar"):
        if not subprocess.check_output([program("fc-list"), f":lang={language}"]):
            pytest.skip("needs the fonts fonts-noto-core and fonts-noto-cjk")
    path = oddly_named.report(tmp_path / "odd.pdf")
    text = html.unescape(subprocess.check_output([program("pdftotext"), path, "-"], encoding="utf-8"))
    assert all(word in text for word in ("한국어", "İstanbul ığş", "نموذج", "मॉडल", "বাংলা", "a.b[0]", r"nul\x00"))
    assert not caplog.records


def test_a_character_that_no_font_has_is_reported(caplog):
    render.pdf("<html lang=en><p>\U0010fffd\U0010fffc</p>")
    assert [record.name for record in caplog.records] == ["polareval.report.render"]
    assert "No installed font" in caplog.text


def test_a_pdf_reads_no_file_and_fetches_nothing(tmp_path):
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "private.txt").write_text("private")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        printed = render.pdf(
            f'<link rel="attachment" href="{(tmp_path / "private.txt").as_uri()}">'
            f'<img src="http://127.0.0.1:{server.server_port}/logo.png">'
        )
        server.shutdown()
    assert not asked
    assert not PdfReader(io.BytesIO(printed)).attachments
