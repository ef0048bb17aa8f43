"""Random tables, saved in random dialects, give the metrics of the table itself."""

import csv
import gzip
import io
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.metrics import accuracy_score

import polareval as pe
from polareval.inputs import sources
from polareval.inputs.formats import columns

SEGMENTS = ["NA", "007", "7", "a, b", "c; d", 'the "best"', "two\nlines", "=1+1", "Zürich", "x|y", None]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y%m%d", "%Y-%m-%d %H:%M:%S"]


@dataclass
class Dialect:
    separator: str
    decimal: str
    number: str
    labels: tuple[str, str]
    dates: str
    line_end: str
    encoding: str
    quoting: int
    padding: str
    order: list[int]
    title: bool
    index: bool
    capitals: bool
    blank_rows: bool
    gzipped: bool


DIALECTS = st.builds(
    Dialect,
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    number=st.sampled_from(["{}", "{:.6f}", "{:.3E}", "{:.1%}"]),
    labels=st.sampled_from([("0", "1"), ("0.0", "1.0"), ("False", "True"), ("no", "Yes")]),
    dates=st.sampled_from(DATES),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    padding=st.sampled_from(["", " "]),
    order=st.permutations(range(4)),
)


def table(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(4, 60)
    days = [date(2026, 3, 8) + timedelta(int(day)) for day in random.integers(0, 8, rows - 1)]
    return pl.DataFrame(
        {
            "label": [0, 1, *random.integers(0, 2, rows - 2).tolist()],
            "score": random.integers(0, 1001, rows) / 1000,
            "segment": [*random.choice(SEGMENTS, rows - 1, p=random.dirichlet([0.2] * len(SEGMENTS))), "z"],
            "day": [*days, date(2026, 3, 31)],  # the last row settles the order of day and month
        }
    )


def saved(frame, dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect.separator, quoting=dialect.quoting, lineterminator="\n")

    def write(index, cells):
        padded = [dialect.padding + cells[at] + dialect.padding for at in dialect.order]
        writer.writerow([index] * dialect.index + padded)

    if dialect.title:
        writer.writerows([["Synthetic scores, March"], []])
    write("", [name.upper() if dialect.capitals else name for name in frame.columns])
    for at, (label, score, segment, day) in enumerate(frame.rows()):
        numbers = [dialect.labels[label], dialect.number.format(score)]
        write(
            at,
            [
                *(each.replace(".", dialect.decimal) for each in numbers),
                segment or "",
                f"{day:{dialect.dates}}",
            ],
        )
        if dialect.blank_rows and at % 3 == 0:
            writer.writerow([""] * (4 + dialect.index) * (at % 2))
    content = text.getvalue().replace("\n", dialect.line_end).encode(dialect.encoding)
    return gzip.compress(content) if dialect.gzipped else content


def results(data):
    evaluation = pe.evaluate(data, label="label", score="score", segments=["segment"], time="day")
    names = ["tp", "fp", "fn", "tn", "accuracy", "roc_auc", "brier"]
    return [evaluation.table(names, by=by) for by in (None, "segment", "day")]


@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**32),
    dialect=DIALECTS,
    evidence_rows=st.sampled_from([1, 2000]),
    large=st.booleans(),
)
def test_any_dialect_gives_the_same_metrics(tmp_path_factory, seed, dialect, evidence_rows, large):
    frame, path = table(seed), tmp_path_factory.mktemp("dialect") / "predictions.csv"
    path.write_bytes(saved(frame, dialect))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "EVIDENCE_ROWS", evidence_rows)
        kinds = {"score": "number", "segment": "key", "day": "time"}
        source = sources.open_source(path, frame.columns)
        read = source.scan(kinds).collect() if large else source.read(kinds)
    assert_frame_equal(read, frame.drop("label"), check_exact=True)
    from_file = results(path)
    assert from_file[0]["accuracy"].item() == pytest.approx(accuracy_score(frame["label"], frame["score"] >= 0.5))
    for found, expected in zip(from_file, results(frame), strict=True):
        assert_frame_equal(found, expected)
