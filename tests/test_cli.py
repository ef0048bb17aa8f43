"""The command line, run as a process."""

import io
import json
import os
import re
import shlex
import subprocess
import sys

import cmarkgfm
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import polareval as pe
from polareval.cli import commands
from polareval.cli.output import as_table
from tests import tables

ROLES = [
    "--label",
    "frequent",
    "--score",
    "logistic",
    "--score",
    "boosting",
    "--fold",
    "fold",
    "--segment",
    "health",
]


def run(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "polareval", *map(str, arguments)], capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def ev(samples):
    return pe.evaluate(
        samples / "visits.csv",
        label="frequent",
        score=["logistic", "boosting"],
        fold="fold",
        segments="health",
    )


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (
            "metrics --metric f1 --metric roc_auc --by plan",
            lambda ev: ev.metrics(["f1", "roc_auc"], by="plan"),
        ),
        ("metrics --threshold boosting=0.3", lambda ev: ev.with_threshold({"boosting": 0.3}).metrics()),
        ("confusion --threshold 0.3", lambda ev: ev.with_threshold(0.3).confusion()),
        ("per-class", lambda ev: ev.per_class()),
        (
            "threshold --metric recall --require precision>=0.4",
            lambda ev: ev.best_threshold("recall", "precision >= 0.4"),
        ),
        (
            "threshold --payoff tp=3 --payoff fp=-1",
            lambda ev: ev.best_threshold(pe.Metric("payoff", lambda c: 3 * c.tp - c.fp)),
        ),
        ("rank --metric roc_auc", lambda ev: ev.rank("roc_auc")),
        ("compare --baseline boosting", lambda ev: ev.compare(baseline="boosting")),
        ("folds", lambda ev: ev.cv_summary()),
        ("calibration --bins 4", lambda ev: ev.calibration(4)),
        ("calibration --strategy quantile --by plan", lambda ev: ev.calibration(10, "quantile", "plan")),
        ("calibration-curve", lambda ev: ev.calibration_curve()),
        ("decision-curve --at 0.2 --at 0.3", lambda ev: ev.decision_curve([0.2, 0.3])),
        ("errors -n 3", lambda ev: ev.errors(3)),
        ("disagreements", lambda ev: ev.disagreements("logistic", "boosting")),
        ("gains", lambda ev: ev.gains()),
        ("segments", lambda ev: ev.segments()),
        ("weak-segments", lambda ev: ev.weak_segments()),
        ("gaps --by plan", lambda ev: ev.gaps("plan")),
        ("findings", lambda ev: ev.findings()),
    ],
)
def test_each_command_prints_the_rows_of_its_python_call(samples, ev, arguments, call):
    line = [*arguments.split(), str(samples / "visits.csv"), *ROLES]
    result = CliRunner().invoke(commands, [*line, "--format", "json"], catch_exceptions=False)
    assert json.loads(result.stdout) == call(ev).to_dicts()
    assert CliRunner().invoke(commands, line, catch_exceptions=False).stdout.split()[0] == call(ev).columns[0]


def test_results_go_to_standard_output_alone(samples, ev):
    done = run("curve", "-", *ROLES, "--format", "csv", input=(samples / "visits.csv").read_text())
    assert done.returncode == 0
    assert_frame_equal(pl.read_csv(io.StringIO(done.stdout), schema=ev.curve().schema), ev.curve())


def test_many_classes_in_long_form(samples):
    classes = [f"--probability={name}={name}" for name in ("democrat", "independent", "republican")]
    done = run(
        "compare",
        samples / "party.csv",
        "--label=party",
        "--model=model",
        "--id=id",
        *classes,
        "--metric=accuracy",
    )
    assert "McNemar" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("metrics --score bosting", 'Did you mean "boosting"?'),
        ("metrics --score boosting --metric recal", 'Did you mean "recall"?'),
        ("metrics --score boosting --metric auc", 'Did you mean "roc_auc"?'),
        ("metrics --score boosting --threshold high", "is not a number"),
        ("metrics --probability 1=boosting --probability logistic", "CLASS=COLUMN"),
        ("disagreements --score boosting", "Give two models"),
        ("metrics --score boosting --where plan=", "Write it as SQL"),
        ("report --score boosting -o report.docx", ".html"),
        ("report --score boosting -o report.html --require recall", "Cannot read the requirement"),
    ],
)
def test_errors_are_short_and_leave_no_file(samples, tmp_path, arguments, message):
    done = run(*arguments.split(), samples / "visits.csv", "--label", "frequent", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and len(done.stderr.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_a_file_alone_is_enough_and_the_choice_can_be_typed_back(samples, tmp_path):
    guessed = run("metrics", "-", "--format=csv", input=(samples / "party.csv").read_text())
    (options,) = re.findall("(?m)^Chose: (--label party --probability democrat=democrat .*)$", guessed.stderr)
    given = run("metrics", samples / "party.csv", "--format=csv", *shlex.split(options))
    assert given.stdout == guessed.stdout != "" and "Chose" not in given.stderr


def test_in_doubt_there_is_one_question_and_no_report(tmp_path):
    (tmp_path / "p.csv").write_text("a,b\n" + "x,x\nx,y\ny,y\n" * 10)
    done = run("report", "p.csv", cwd=tmp_path)
    assert done.stderr.endswith('Error: Which column holds the true class? It may be "a" or "b". Give --label.\n')
    assert done.returncode == 2 and not (tmp_path / "report.html").exists()


def test_where_judges_only_the_rows_that_meet_it(samples):
    line = ["metrics", str(samples / "visits.csv"), *ROLES, "--format=json", "--where", "plan = 'free care'"]
    rows = pl.read_csv(samples / "visits.csv").filter(plan="free care")
    expected = pe.evaluate(rows, label="frequent", score=["logistic", "boosting"], fold="fold").metrics()
    assert_frame_equal(pl.DataFrame(json.loads(CliRunner().invoke(commands, line).stdout), expected.schema), expected)


@pytest.mark.parametrize(
    ("arguments", "roles", "call"),
    [
        ("metrics --label y --score s --cluster g", {"label": "y", "score": "s", "cluster": "g"}, "metrics"),
        (
            "samples --label y --score s --sample g --training x --training y",
            {"label": "y", "score": "s", "sample": "g", "training": ["x", "y"]},
            "samples",
        ),
        (
            "per-class --label g --prediction g --classes z,x,y",
            {"label": "g", "prediction": "g", "classes": ["z", "x", "y"]},
            "per_class",
        ),
        (
            "metrics --prediction a=odd --prediction b=y --label a=y --label b=odd",
            {"label": {"a": "y", "b": "odd"}, "prediction": {"a": "odd", "b": "y"}},
            "metrics",
        ),
        ("expected --label y --score s --unlabelled {path}", {"label": "y", "score": "s"}, "expected"),
    ],
)
def test_options_reach_evaluate(tmp_path, arguments, roles, call):
    path = tmp_path / "p.parquet"
    tables.binary(0, 300).with_columns(odd=pl.col("k") % 2).write_parquet(path)
    line = [*arguments.format(path=path).split(), str(path), "--format=json"]
    expected = getattr(pe.evaluate(path, **roles), call)(*[path] * (call == "expected"))
    assert json.loads(CliRunner().invoke(commands, line, catch_exceptions=False).stdout) == expected.to_dicts()


def test_markdown_shows_users_text_as_it_is():
    frame = pl.DataFrame({"a|b": ["<b>x</b> | *y*"], "value": [-0.5], "note": ["see [here](x)"]})
    html = cmarkgfm.github_flavored_markdown_to_html(as_table(frame, markdown=True))
    assert re.findall(r"<(?:th|td|p)\b[^>]*>(.*)</", html) == [
        *["a|b", "value", "note", "&lt;b&gt;x&lt;/b&gt; | *y*", "-0.500", "[1]", "[1] see [here](x)"]
    ]


def test_a_report_can_be_printed_in_place_of_a_file(samples, tmp_path):
    done = run("report", samples / "visits.csv", *ROLES[:4], "--format", "markdown", cwd=tmp_path)
    assert done.stdout.startswith("#") and not list(tmp_path.iterdir())


def test_a_letter_that_the_output_cannot_encode_is_escaped():
    arguments = ["metrics", "-", "--label=y", "--score=s", "--by=g"]
    done = run(*arguments, input="y,s,g\n1,.9,Łask\n0,.2,Łask\n", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and "\\u0141ask" in done.stdout


def test_if_one_output_cannot_be_written_none_is(samples, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "old.html").write_text("old")
    done = run("report", samples / "visits.csv", *ROLES[:4], "-o", "old.html", "-o", "file/new.html", cwd=tmp_path)
    assert done.returncode == 2 and 'Cannot write "file/new.html"' in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "", "old.html": "old"}


def test_tables_line_up_and_keep_control_characters_off_the_terminal():
    frame = pl.DataFrame({"name": ["서울", "a\x1b[2J"], "value": [0.12345, None], "note": [None, "no rows"]})
    assert as_table(frame).splitlines() == [
        "name      value  note",
        "서울      0.123",
        "a\\x1b[2J      -  [1]",
        "",
        "[1] no rows",
    ]


@pytest.mark.parametrize("name", commands.commands)
def test_help_shows_an_example(name):
    assert f"polareval {name} " in CliRunner().invoke(commands, [name, "--help"]).stdout


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import polareval.cli", {"polars", "numpy"}),
        (
            "import polareval as pe; pe.evaluate({'y': [0, 1], 's': [0.2, 0.7]}, label='y', score='s').metrics()",
            {"altair", "weasyprint", "scipy", "pandas", "sklearn", "pyarrow"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())


def test_group_keys_are_shown_as_they_are_whatever_their_names():
    frame = pl.DataFrame({"note": [1], "p_band": [0.0002], "p_value": [0.0002]})
    assert as_table(frame, by=["note", "p_band"]).splitlines()[1].split() == ["1", "0.0002", "<0.001"]
