"""Frames, binary files, folders and pipes give the columns that are asked for."""

import gc
import gzip
import io
import os
import sys
import tempfile
import threading
from datetime import date
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from polareval.errors import PolarevalError
from polareval.inputs import sources
from polareval.inputs.sources import open_source

FRAME = pl.DataFrame({"y": [1, 0], "s": [0.75, 0.25], "g": ["a", None]})
KINDS = {"y": "label", "s": "number", "g": "key"}


def read(data, kinds=KINDS):
    """Read both ways, which must agree."""
    frame = open_source(data, list(kinds)).read(kinds)
    assert_frame_equal(open_source(data, list(kinds)).scan(kinds).collect(), frame)
    return frame


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(frame, f"write_{path.suffix[1:].replace('arrow', 'ipc')}")(path)
    return path


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.to_pandas(),
        FRAME.to_arrow(),
        FRAME.to_dicts(),
        FRAME.to_dict(as_series=False),
    ],
)
def test_every_kind_of_frame_gives_the_same_columns(data):
    assert_frame_equal(read(data), FRAME)
    assert (open_source(data, []).name, open_source(data, []).large) == (None, False)


@pytest.mark.parametrize("writer", ["parquet", "ipc", "ipc_stream", "csv", "ndjson", "json"])
def test_the_format_is_told_by_the_content(tmp_path, writer):
    path = tmp_path / "export [1]"
    getattr(FRAME, f"write_{writer}")(path)
    assert_frame_equal(read(path), FRAME)
    assert open_source(path, []).name == "export [1]"


def test_clean_columns_are_not_copied():
    scores = np.array([0.1, 0.2])
    assert np.shares_memory(read(pl.DataFrame({"s": scores}), {"s": "number"})["s"].to_numpy(), scores)


def test_a_lazy_frame_is_run_once():
    runs = []
    spy = FRAME.lazy().cast({"s": pl.String}).map_batches(lambda frame: runs.append(1) or frame)
    source = open_source(spy, [])
    assert not source.large
    assert_frame_equal(source.read(KINDS), FRAME)
    assert runs == [1]


@pytest.mark.parametrize("lazy", [False, True])
def test_names_are_literal_and_forgive_case_and_padding(lazy):
    frame = pl.DataFrame({"ab": [9], "^a.*$": ["1"], "*": [2], " Score": [3], "x": [4], "X": [5]})
    kinds = {"^a.*$": "number", "*": "key", "score": "number", "X": "key"}
    result = read(frame.lazy() if lazy else frame, kinds)
    assert (result.columns, result.row(0)) == (list(kinds), (1, 2, 3, 5))


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (pl.Series([0.5], dtype=pl.Float32), pl.Float32, [0.5]),
        (pl.Series([0.5], dtype=pl.Float16), pl.Float64, [0.5]),
        ([Decimal("0.7"), None], pl.Float64, [0.7, None]),
        ([True, False], pl.Float64, [1, 0]),
        (pl.Series(["0.5", "NA"], dtype=pl.Categorical), pl.Float64, [0.5, None]),
        ([None], pl.Float64, [None]),
    ],
)
def test_numbers_come_from_any_dtype_that_holds_them(values, dtype, expected):
    result = read(pl.LazyFrame({"s": values}), {"s": "number"})["s"]
    assert (result.dtype, result.to_list()) == (dtype, expected)


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        ([date(2026, 3, 1)], "number", "must hold numbers, but its type is Date"),
        ([[0.2, 0.8]], "number", "must hold numbers"),
        ([object()], "key", "must hold numbers or text"),
        ([True], "time", "must hold dates"),
        (["0.5", "high"], "number", r'Row 1 \(counted from 0\), column "x": "high" is not a number'),
    ],
)
def test_a_column_of_the_wrong_type_is_named(values, kind, message):
    with pytest.raises(PolarevalError, match=message):
        read(pl.DataFrame({"x": values}), {"x": kind})


PANDAS = {
    "nullable integers": (pd.array([1, None], "Int64"), [1, None]),
    "nullable booleans": (pd.array([True, None], "boolean"), [True, None]),
    "nullable floats": (pd.array([0.5, None], "Float64"), [0.5, None]),
    "NaN among floats": ([0.5, np.nan], [0.5, None]),
    "NaN among words": (pd.array(["NA", np.nan], object), ["NA", None]),
    "mixed objects": (pd.array([1, "a"], object), ["1", "a"]),
    "integer categories": (pd.Categorical([7, None]), [7, None]),
    "bands": (pd.cut([1, 20], [0, 5, 50]), ["(0, 5]", "(5, 50]"]),
    "periods": (pd.PeriodIndex(["2026-03", None], freq="M"), [pd.Timestamp("2026-03-01"), None]),
    "zoned times": (
        pd.to_datetime(["2026-03-01", None], utc=True),
        [pd.Timestamp("2026-03-01", tz="UTC"), None],
    ),
    "sparse": (pd.arrays.SparseArray([0, 1]), [0, 1]),
}


@pytest.mark.parametrize("pyarrow", [True, False])
@pytest.mark.parametrize(("values", "expected"), PANDAS.values(), ids=PANDAS)
def test_pandas_columns_keep_their_values(monkeypatch, values, expected, pyarrow):
    if not pyarrow:
        monkeypatch.setattr(pl, "from_pandas", Mock(side_effect=ImportError("pyarrow is required")))
    frame = pd.DataFrame({"x": values, "unused": [object(), object()]})
    assert read(frame, {"x": "key"})["x"].to_list() == expected


@pytest.mark.parametrize("stored", ["pandas", "arrow", "to_parquet", "to_feather"])
def test_times_at_a_half_hour_offset_keep_their_clock(tmp_path, stored):
    data = FRAME.to_pandas().assign(at=pd.to_datetime(["2026-03-01 23:45+05:30", None]))
    if stored.startswith("to_"):
        getattr(data, stored)(tmp_path / "p")
    data = {"pandas": data, "arrow": pa.Table.from_pandas(data)}.get(stored, tmp_path / "p")
    assert read(data, {"at": "time"})[0, "at"].isoformat() == "2026-03-01T23:45:00+05:30"
    assert read(data, {"s": "number"}).equals(FRAME.select("s"))


@pytest.mark.parametrize("freq", ["Y", "Q", "M", "W", "D", "h"])
def test_pandas_periods_in_parquet_are_their_starts(tmp_path, freq):
    periods = pd.period_range("2026-03-04", periods=3, freq=freq)
    pd.DataFrame({"at": periods}).to_parquet(tmp_path / "p.parquet")
    for kind in ("time", "key"):
        assert read(tmp_path / "p.parquet", {"at": kind})["at"].to_list() == list(periods.start_time)


def test_a_pandas_column_may_stand_twice_if_it_is_the_same():
    frame = pd.DataFrame([[1, 1, 2, 3]], columns=["a", "a", "b", "b"])
    assert read(frame, {"a": "key"}).rows() == [(1,)]
    with pytest.raises(PolarevalError, match="could be any of 2 columns"):
        read(frame, {"b": "key"})


def test_pandas_bands_keep_their_order():
    bands = read(pd.DataFrame({"x": pd.cut([20, 7], [5, 10, 50])}), {"x": "key"})["x"]
    assert bands.sort().to_list() == ["(5, 10]", "(10, 50]"]


def test_a_pandas_index_and_numbered_columns_can_be_asked_for():
    frame = pd.DataFrame([[0.25, 0.75]], index=pd.Index(["a"], name="id"))
    assert read(frame, {"id": "key", "1": "number"}).rows() == [("a", 0.75)]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "ndjson"])
@pytest.mark.parametrize("ask", ["", "*", "**/*.*"])
def test_files_may_differ_in_column_order_and_width(tmp_path, suffix, ask):
    save(
        pl.DataFrame({"y": [1], "s": [0.7], "g": ["a"]}).cast({"y": pl.Int8, "s": pl.Float32}),
        tmp_path / f"1.{suffix}",
    )
    save(pl.DataFrame({"G": ["b"], "more": [1], "s": [0.1], "y": [300]}), tmp_path / f"2.{suffix}")
    save(FRAME, tmp_path / "_temporary" / f"3.{suffix}")
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path / ask).rows() == [(1, 0.7, "a"), (300, 0.1, "b")]


def test_text_files_are_typed_as_one_table(tmp_path):
    (tmp_path / "1.csv").write_text("day,s,g\n03/04/2026,0.5,7\n")
    (tmp_path / "2.csv").write_text("Title\ns;g;day\n0,25;007;13/04/2026\n\n")
    result = read([tmp_path / "1.csv", tmp_path / "*.csv"], {"day": "time", "s": "number", "g": "key"})
    assert result.rows() == [(date(2026, 4, 3), 0.5, "7"), (date(2026, 4, 13), 0.25, "007")]


def test_a_fault_names_the_file_that_has_it(tmp_path):
    (tmp_path / "1.csv").write_text("y,s,g\n1,0.5,a\n\n1,0.5,a\n")
    (tmp_path / "2.csv").write_text("y,s\n1,0.5\n1,x\n")
    with pytest.raises(PolarevalError, match=r'2\.csv, line 3, column "s"'):
        read(tmp_path, {"s": "number"})
    with pytest.raises(PolarevalError, match=r'2\.csv has no column "g", though other files have it'):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv"])
@pytest.mark.parametrize("top", ["all", "s=old"])
def test_hive_folders_are_columns_but_override_none(tmp_path, suffix, top):
    for day, branch in [("2026-03-01", "007"), ("2026-03-02", "12")]:
        save(FRAME.head(1), tmp_path / top / f"day={day}" / f"branch={branch}" / f"0.{suffix}")
    result = read(tmp_path, {"day": "time", "branch": "key", "s": "number"})
    assert result.rows() == [(date(2026, 3, 1), "007", 0.75), (date(2026, 3, 2), "12", 0.75)]


@pytest.mark.parametrize("folder", ["day=2026-03-0{}", "{}"])
def test_a_filter_on_the_time_skips_the_rows_of_other_files(tmp_path, folder):
    for day in (1, 2):
        frame = FRAME if "=" in folder else FRAME.with_columns(day=date(2026, 3, day))
        path = save(frame, tmp_path / folder.format(day) / "0.parquet")
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + b"\xff" * 200 + whole[204:])  # spoils the rows, not the footer
    query = open_source(tmp_path, []).scan({**KINDS, "day": "time"})
    assert query.filter(pl.col("day") == date(2026, 3, 1)).collect().height == 2
    with pytest.raises(PolarevalError, match="Cannot read"):
        open_source(tmp_path, []).read(KINDS)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "ndjson"])
def test_size_is_judged_without_reading(tmp_path, monkeypatch, suffix):
    path = save(FRAME.sample(5000, with_replacement=True, seed=0), tmp_path / f"p.{suffix}")
    for limit, large in [(3000, True), (8000, False)]:
        monkeypatch.setattr(sources, "LARGE_ROWS", limit)
        assert open_source(path, []).large is large


def test_standard_input_can_be_read_again_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(FRAME.write_csv().encode()))))
    source = open_source("-", [])
    assert source.read({"y": "label"}).height == 2
    assert_frame_equal(source.read(KINDS), FRAME)
    del source
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[FRAME.write_csv()], daemon=True).start()
    assert_frame_equal(open_source(pipe, []).read(KINDS), FRAME)


@pytest.mark.parametrize(
    ("files", "ask", "message"),
    [
        ({}, "p.csv", 'There is no file ".*p.csv"'),
        ({}, "*.csv", "No file matches"),
        ({"notes.md": b"x"}, "", "has no CSV, Parquet"),
        ({"p.csv": b"x", "p.parquet": b"x"}, "", 'mixes "CSV" and "Parquet" files'),
        ({"p.parquet": b"PAR1 cut off in the middle"}, "p.parquet", "Cannot read p.parquet: "),
        ({"p.parquet": b"version https://git-lfs"}, "p.parquet", "p.parquet is damaged"),
        ({"p.csv.zip": b"PK\x03\x04"}, "p.csv.zip", "Unpack it first"),
    ],
)
def test_what_cannot_be_opened_gets_one_line_with_the_cause(tmp_path, files, ask, message):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.raises(PolarevalError, match=message) as error:
        read(tmp_path / ask)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("data", [None, [], np.zeros((2, 2)), pl.Series([1])])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(PolarevalError, match="Pass a Polars, pandas or Arrow table"):
        open_source(data, [])


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(PolarevalError, match="path of the data is empty"):
        open_source("", [])


def test_a_data_file_may_start_with_an_underscore(tmp_path):
    save(FRAME, tmp_path / "_first.csv")
    assert_frame_equal(read(tmp_path / "*.csv"), FRAME)
