"""Redraw the manual's pictures from the guides' own examples: `python docs/draw_pictures.py`.

It needs Chromium and pdftoppm.
"""

import contextlib
import re
import shutil
import subprocess
import tempfile
from datetime import date
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import polareval as pe

DOCS = Path(__file__).resolve().parent


def evaluation_in(guide):
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```$", (DOCS / "guides" / f"{guide}.md").read_text(), re.M | re.S):
        exec(block, names)
    return names["ev"]


def keep(image, path):
    few_colours = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    few_colours.save(DOCS / path, optimize=True)


def chart(guide, draw):
    draw(evaluation_in(guide).plot).resolve_scale(color="independent", strokeDash="independent").save(
        "c.png", scale_factor=1.5
    )
    keep(Image.open("c.png"), f"guides/{guide}.png")


def top_of(guide, report, down_to):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 860, "height": 1600}, device_scale_factor=1.25)
        page.goto(Path(report).resolve().as_uri())
        top, end = (page.locator(part).first.bounding_box() for part in ("header", down_to))
        page.screenshot(
            path="p.png", clip={"x": 0, "y": top["y"], "width": 860, "height": end["y"] + end["height"] + 4 - top["y"]}
        )
    keep(Image.open("p.png"), f"guides/{guide}.png")


def two_pages(evaluation):
    subprocess.run(
        ["pdftoppm", "-r", "90", "-png", evaluation.report("r.pdf", title="Frequent visitors"), "page"], check=True
    )
    pages = sorted(Path().glob("page-*.png"))
    first, other = Image.open(pages[0]), Image.open(pages[2])
    sheet = Image.new("RGB", (2 * first.width + 6, first.height + 4), "#c9d0d8")
    sheet.paste(first, (2, 2))
    sheet.paste(other, (first.width + 4, 2))
    keep(sheet, "report.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DOCS.parent / "sample_data", "sample_data", ignore=shutil.ignore_patterns("audits"))
        two_pages(evaluation_in("choose-a-model"))
        top_of("choose-a-model", "models.html", ".tiles")
        chart(
            "validate-a-risk-model",
            lambda plot: plot.calibration() | plot.decision_curve().properties(width=330, height=220),
        )
        chart("set-an-alert-budget", lambda plot: plot.gains() | plot.thresholds("challenger").properties(height=220))
        evaluation_in("judge-a-text-classifier")
        top_of("judge-a-text-classifier", "tickets.html", ".tiles")
        for day in (19, 20):
            pe.run_audit("sample_data/audit.toml", date(2026, 4, day))
        top_of("watch-a-model", "sample_data/audits/2026-04-20/report.html", ".panels")
