"""The parts of a cell that holds several values: `scores.cat` of an object, `probability[1]` of a vector."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

Steps = tuple[str | int, ...]

_SPARK_VECTOR = {"type", "size", "indices", "values"}
# As JSON, NumPy, PyTorch, R, PostgreSQL and Spark print a vector: [1, 2], tensor([1 2]), c(1, 2), {1,2}.
_VECTOR = r"^\s*(?:[\w.]*\(\[*|\[+|\{)((?:[-+\d.eE,;\s]|nan|NaN|null|NA|inf)*)[\])}]"
_NUMPY_NUMBER = r"np\.float\d+\(([^)]*)\)"
_ELEMENT = r"[^,;\s]+"


@dataclass(frozen=True)
class Part:
    """The way from a stored column to one value in each of its cells."""

    column: str
    steps: Steps
    is_printed: bool = False
    """Whether the cells are vectors of numbers as text, which need not be JSON."""

    @property
    def name(self) -> str:
        return self.column + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.steps)

    def value(self, cell: pl.Expr, dtype: pl.DataType | None) -> pl.Expr:
        """The part, which is null in a cell that lacks it. Of a text, it is a text."""
        if self.is_printed:
            numbers = cell.str.replace_all(_NUMPY_NUMBER, "$1").str.extract(_VECTOR).str.extract_all(_ELEMENT)
            return numbers.list.get(int(self.steps[0]), null_on_oob=True)
        for at, step in enumerate(self.steps):
            if dtype == pl.String:
                return _in_json(cell, self.steps[at:])
            if isinstance(dtype, pl.Struct) and isinstance(step, str):
                fields = [field.name for field in dtype.fields]
                cell, dtype = cell.struct[fields.index(step)], pl.Schema(dtype.to_schema())[step]
            elif isinstance(dtype, pl.Struct):
                cell, dtype = _in_spark_vector(cell, int(step)), None
            elif isinstance(dtype, pl.List | pl.Array):
                elements = cell.list if isinstance(dtype, pl.List) else cell.arr
                cell, dtype = elements.get(int(step), null_on_oob=True), pl.Schema({"": dtype.inner})[""]
        return cell


def parts_of(column: str, cells: pl.Series) -> list[Part]:
    """The parts that these cells of a column show. A column of plain values has none."""
    if not (cells.dtype.is_nested() or cells.dtype == pl.String):
        return []
    values = cells.drop_nulls().head(1 if isinstance(cells.dtype, pl.Array) else len(cells)).to_list()
    if cells.dtype == pl.String:
        vectors = [found for text in values if (found := re.match(_VECTOR, re.sub(_NUMPY_NUMBER, r"\1", text)))]
        if 2 * len(vectors) > len(values):
            width = max(len(re.findall(_ELEMENT, found[1])) for found in vectors)
            return [Part(column, (at,), is_printed=True) for at in range(width)]
        values = [_decoded(text) for text in values]
    return [Part(column, steps) for steps in dict.fromkeys(s for value in values for s in _leaves(value)) if steps]


def _leaves(value: object) -> Iterator[Steps]:
    if isinstance(value, dict) and value.keys() == _SPARK_VECTOR:
        value = [0.0] * (value["size"] or len(value["values"]))
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((step, *steps) for steps in _leaves(inner))
    else:
        yield ()


def _decoded(text: str) -> object:
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text if '"' in text else text.replace("'", '"'))
    return text


def _in_json(cell: pl.Expr, steps: Steps) -> pl.Expr:
    cell = cell.str.replace_all(_NUMPY_NUMBER, "$1")
    # Python prints a dict or a list as JSON does, but for its quotes.
    as_json = pl.when(cell.str.contains('"', literal=True)).then(cell).otherwise(cell.str.replace_all("'", '"'))
    return as_json.str.json_path_match("$" + "".join(f"[{json.dumps(step, ensure_ascii=False)}]" for step in steps))


def _in_spark_vector(cell: pl.Expr, at: int) -> pl.Expr:
    """As Parquet holds it. A sparse one lists the places of its values, and leaves out the zeros."""
    places, values = cell.struct.field("indices"), cell.struct.field("values")
    place = places.list.eval((pl.element() == at).arg_true()).list.first()
    sparse = values.list.get(place, null_on_oob=True).fill_null(0.0)
    return pl.when(places.is_null()).then(values.list.get(at, null_on_oob=True)).otherwise(sparse)
