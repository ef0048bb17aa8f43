"""Vectors and nested objects give their parts as columns, and a condition chooses the rows."""

import json

import numpy as np
import polars as pl
import pytest

from polareval.errors import PolarevalError
from polareval.inputs.sources import open_source

VECTORS = [[0.25, 0.75], [1.0, 0.00001]]
RECORDS = [
    {"id": 7, "out": {"label": "cat", "p": {"cat": 0.75, "a.b": 0.25}, "top": [{"score": 0.5}], "rank": 10}},
    {"id": 8, "out": {"label": "dog", "p": {"cat": None, "a.b": 1.0}, "top": [], "rank": 9}},
]


def read(data, kinds):
    source = open_source(data, list(kinds))
    assert source.scan(kinds).collect().equals(source.read(kinds))
    return source.read(kinds).rows()


@pytest.mark.parametrize(
    "written",
    [
        json.dumps,
        lambda vector: str(np.array(vector)),
        lambda vector: str(np.array([vector])),
        lambda vector: str(tuple(vector)),
        lambda vector: "[np.float32({}), np.float32({})]".format(*vector),
        lambda vector: "tensor([{}, {}], device='cuda:0')".format(*vector),
        lambda vector: "DenseVector([{}, {}])".format(*vector),
        lambda vector: "c({}, {})".format(*vector),
        lambda vector: "{{{},{}}}".format(*vector),
    ],
)
def test_a_vector_in_a_cell_is_read_as_each_tool_prints_it(tmp_path, written):
    pl.DataFrame({"y": [1, 0, 1], "p": [*map(written, VECTORS), None]}).write_csv(tmp_path / "p.csv")
    assert read(tmp_path / "p.csv", {"p[0]": "number", "P[1]": "number"}) == [*map(tuple, VECTORS), (None, None)]


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_lists_and_arrays_are_vectors(dtype):
    assert read(pl.DataFrame({"p": VECTORS}, schema={"p": dtype}), {"p[1]": "number"}) == [(0.75,), (0.00001,)]


def test_spark_ml_vectors_in_parquet_may_be_dense_or_sparse():
    dense = {"type": 1, "size": None, "indices": None, "values": [0.25, 0.75]}
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [1.0]}
    frame = pl.DataFrame({"p": [sparse, dense, None]})
    assert read(frame, {"p[0]": "number", "p[1]": "number"}) == [(0, 1), (0.25, 0.75), (None, None)]


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "csv"])
def test_nested_keys_are_columns(tmp_path, form):
    path, frame = tmp_path / f"p.{form}", pl.DataFrame(RECORDS)
    if form == "csv":  # as pandas saves a column of dicts
        texts = [str(record["out"]).replace("None", "null") for record in RECORDS]
        frame.with_columns(out=pl.Series(texts)).write_csv(path)
    else:
        getattr(frame, f"write_{form.replace('jsonl', 'ndjson')}")(path)
    kinds = {"out.label": "label", "id": "id", "out.p.cat": "number", "out.p.a.b": "number"}
    kinds |= {"out.top[0].score": "number", "out.rank": "key"}
    assert read(path, kinds) == [("cat", 7, 0.75, 0.25, 0.5, 10), ("dog", 8, None, 1, None, 9)]
    with pytest.raises(PolarevalError, match=r'no column "out\.lable". Did you mean "out\.label"'):
        read(path, {"out.lable": "label"})


def test_a_column_with_a_dot_in_its_name_comes_before_a_part():
    assert read(pl.DataFrame({"a": [{"b": 1}], "a.b": [2]}), {"a.b": "number"}) == [(2,)]


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text("y;loan amount;day;v\n1;0,5;13/03/2026;[1 2]\n0;700;14/03/2026;[3 4]\n1;;15/03/2026;[5 6]\n")
    return open_source(path, ["y"])


@pytest.mark.parametrize(
    ("condition", "kept"),
    [('"loan amount" > 500', [0]), ("day <> '2026-03-14'", [1, 1]), ('Y = 1 and "v[0]" > 2', [1]), ("y in (0)", [0])],
)
def test_a_condition_sees_typed_columns_that_need_no_role(source, condition, kept):
    assert read(source.where(condition), {"y": "label"}) == [(y,) for y in kept]


@pytest.mark.parametrize(
    ("condition", "message"),
    [("y > 5", "No row meets the condition y > 5"), ("y >", "Write it as SQL"), ("dai > 1", 'Did you mean "day"')],
)
def test_a_condition_that_cannot_serve_is_refused(source, condition, message):
    with pytest.raises(PolarevalError, match=message):
        source.where(condition).read({"y": "label"})
