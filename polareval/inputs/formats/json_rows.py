"""JSON Lines, and JSON in the layouts that pandas, R and web services write."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats.files import File, Scratch
from polareval.inputs.formats.header import SAMPLE_ROWS, matches
from polareval.inputs.formats.text_table import TextTable

# Numbers stay as written. Python's own JSON has NaN and Infinity, though the standard does not.
_decode = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda word: None if word == "NaN" else word
).decode

Record = dict[str, Any]


def json_table(file: File, wanted: Sequence[str], scratch: Scratch) -> TextTable | None:
    """The file as a table of JSON, or None if it does not start like JSON."""
    head = file.head().decode("utf-8-sig", errors="replace").lstrip()
    if not (re.match(r'\{\s*["}]|\[\s*[{\[\]]', head) or re.search(r"(?i)\.(nd)?jsonl?(\.\w+)?$", file.name)):
        return None
    if head.startswith("["):
        return JsonDocument(file, wanted)
    if re.match(r"\{.*\}\s*\n\s*\{", head) or re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", file.name):
        return JsonLines(file, wanted, scratch)
    return JsonDocument(file, wanted)


class JsonLines(TextTable):
    """An object on each line. Polars streams it; lines that only Python takes are rewritten first."""

    def __init__(self, file: File, wanted: Sequence[str], scratch: Scratch) -> None:
        self.file, self._path, self._scratch = file, file.path, scratch
        records = [record for _, record in islice(self._records(), SAMPLE_ROWS)]
        if not records:
            raise PolarevalError(f"{file.name} is empty.")
        self.columns = list({key: None for record in records for key in record})
        if not all(matches(self.columns, [name, _outer(name)]) for name in wanted):
            # Writers leave out a key whose value is null, so its first use can come at any line.
            self.columns = list({key: None for _, record in self._records() for key in record})
        self.sample = [[_text(value) or "" for value in record.values()] for record in records]
        self.estimated_rows = file.path.stat().st_size * len(records) // len(json.dumps(records))
        self._inspected = False

    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        keys = list(dict.fromkeys(self.columns[at] for at in positions.values()))
        # The path is escaped because this scan always takes it for a glob.
        path = re.sub(r"([*?[])", r"[\1]", str(self._path))
        frame = pl.scan_ndjson(path, schema=dict.fromkeys(keys, pl.String))
        return frame.select(pl.nth(keys.index(self.columns[at])).alias(alias) for alias, at in positions.items())

    def inspect(self) -> bool:
        if self._inspected:
            return False
        try:
            self.text({"first": 0}).select(pl.col("first").null_count()).collect()
        except pl.exceptions.PolarsError:
            copy = self._scratch.path()
            with copy.open("w", encoding="utf-8") as stream:
                stream.writelines(json.dumps(record) + "\n" for _, record in self._records())
            self._path = copy
        self._inspected = True
        return self._path != self.file.path

    def place(self, row: int) -> str:
        numbers = (number for number, _ in self._lines())
        return f"{self.file.name}, line {next(islice(numbers, row, None))}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        with self.file.path.open(encoding="utf-8-sig") as stream:
            yield from ((number, line) for number, line in enumerate(stream, 1) if line.strip())

    def _records(self) -> Iterator[tuple[int, Record]]:
        for number, line in self._lines():
            record = _parsed(line.rstrip(), self.file.name, number)
            if not isinstance(record, dict):
                raise PolarevalError(f"{self.file.name}, line {number} is not a JSON object.")
            yield number, record


class JsonDocument(TextTable):
    """One JSON value that holds the whole table, read into memory."""

    def __init__(self, file: File, wanted: Sequence[str]) -> None:
        self.file = file
        self._records = _rows(_parsed(file.path.read_text(encoding="utf-8-sig"), file.name), wanted)
        if not (self._records and all(isinstance(record, dict) for record in self._records)):
            raise PolarevalError(f"{file.name} holds no table. Save it as an array with an object for each row.")
        self.columns = list({key: None for record in self._records for key in record})
        self.sample = [[_text(value) or "" for value in each.values()] for each in self._records[:SAMPLE_ROWS]]
        self.estimated_rows = len(self._records)
        self._text: dict[int, pl.Series] = {}

    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        for at in set(positions.values()) - set(self._text):
            self._text[at] = pl.Series([_text(each.get(self.columns[at])) for each in self._records], dtype=pl.String)
        return pl.LazyFrame({alias: self._text[at] for alias, at in positions.items()})

    def place(self, row: int) -> str:
        return f"{self.file.name}, record {row + 1}"


def _parsed(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, error.msg.removesuffix(" at")
        raise PolarevalError(f"{name}, line {line} is not valid JSON: {cause} at character {error.colno}.") from error


def _outer(name: str) -> str:
    return re.split(r"[.[]", name)[0]


def _rows(document: Any, wanted: Sequence[str]) -> list[Any]:
    """The records of a document that holds a list of them, or of one that holds columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    match document:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if all(isinstance(value, dict) for value in values):
        # An object for each row, or one for each column: rows outnumber columns, unless the names say otherwise.
        inner = list({key: None for value in values for key in value})
        outer = list(document)
        if (matches(inner, wanted), _are_names(inner), len(outer)) > (
            matches(outer, wanted),
            _are_names(outer),
            len(inner),
        ):
            return values
        records: dict[str, Record] = {key: {} for key in inner}
        for name, column in document.items():
            for key, value in column.items():
                records[key][name] = value
        return list(records.values())
    return [] if any(isinstance(value, list) for value in values) else [document]


def _are_names(keys: list[str]) -> bool:
    return not all(key.isdigit() for key in keys)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
