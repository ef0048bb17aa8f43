"""Run the examples of every page, top to bottom, in a folder that holds the sample data."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_console(text):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        done = subprocess.run(
            command,
            shell=True,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PATH": path},
        )
        printed = re.sub(r"(?m)^.* \(\d+ s\)\n", "", done.stdout)  # progress shows only on a slow machine
        if expected.strip():
            assert doctest.OutputChecker().check_output(expected, printed, FLAGS), f"{command}\n{printed}"
        else:
            assert done.returncode == 0, f"{command}\n{printed}"


def pages():
    return [pytest.param(page, id=page.name, marks=[pytest.mark.spark] * (page.stem == "spark")) for page in PAGES]


@pytest.mark.parametrize("page", pages())
def test_examples_run_as_shown(page, tmp_path, monkeypatch, samples, request):
    shutil.copytree(samples, tmp_path / "sample_data", ignore=shutil.ignore_patterns("audits", ".*.history"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    names = {"spark": request.getfixturevalue("spark")} if page.stem == "spark" else {}
    for language, attributes, text in BLOCK.findall(page.read_text()):
        if title := re.search(r'title="(.+)"', attributes):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names |= test.globs
        elif language == "console":
            run_console(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_metric_is_documented():
    from polareval.engine.metrics.registry import ALIASES, REGISTRY

    text = (ROOT / "docs" / "metrics.md").read_text()
    assert [name for name in [*REGISTRY, *ALIASES] if f"`{name}`" not in text] == []
