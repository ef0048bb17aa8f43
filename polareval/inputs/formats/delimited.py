"""CSV, TSV and their dialects.

Polars reads a regular file as it stands. But it looks only at the columns in use, so it would miss a cell too
many, and a stray quote can make it swallow rows. A count of the separators exposes both. Only then are the
lines inspected, and a file that Polars cannot be trusted with is rewritten by Python's more lenient parser.
"""

import copy
import csv
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats.columns import Dtypes
from polareval.inputs.formats.files import HEAD_BYTES, File, Scratch
from polareval.inputs.formats.header import SAMPLE_ROWS, header_row, matches, refuse_totals
from polareval.inputs.formats.text_table import FILE, TextTable

SEPARATORS = ",;\t| "

# Lines that are no rows: blanks, the rules and footers of SQL clients, code fences, DOS's end-of-file mark.
_FILLER = r'^(?:[\s,;|"\x00\x1a]*|[-+|:,;"\s]*---[-+|:,;"\s]*|\s*\(\d+ rows?(?: affected)?\)\s*|```\w*\s*)$'
_IS_FILLER = re.compile(_FILLER).match
_MOST_SKIPPED = 100_000
_TAIL_BYTES = 4096
_MOST_NAME, _MOST_HEADER, _MOST_CELL = 10_000, 2_000_000, 100_000_000  # characters

Record = tuple[int, int, list[str]]  # first line, last line, cells


class Delimited(TextTable):
    """A UTF-8 file of separated cells."""

    def __init__(self, file: File, wanted: Sequence[str], scratch: Scratch) -> None:
        self.file, self._scratch = file, scratch
        # Python refuses cells of over 128 kB, such as a document beside its label.
        csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL))
        with file.path.open(encoding="utf-8-sig", errors="replace") as stream:
            lines = [stream.readline(_MOST_HEADER)]
            if len(lines[0]) == _MOST_HEADER:
                raise PolarevalError(
                    f"{file.name} is no table: line 1 passes the limit of {_MOST_HEADER:,} characters."
                )
            lines += islice(stream, SAMPLE_ROWS - 1)
        trials = {each: list(_records(lines, each, file.name)) for each in SEPARATORS if each in "," + "".join(lines)}
        if not trials[","]:
            raise PolarevalError(f"{file.name} is empty.")
        self._separator = max(trials, key=lambda each: _merit(trials[each], wanted, each))
        records = trials[self._separator]
        at = header_row([cells for _, _, cells in records], wanted)
        _, self._header_end, self._header = records[at]
        self.sample = [cells for _, _, cells in records[at + 1 :]]
        body = "".join(lines[self._header_end :])
        self.columns = _names(self._header, self.sample, quoted=body.startswith('"'))
        if "\0" in "".join(self.columns):
            raise PolarevalError(f"{file.name} is not a CSV, JSON, Parquet, Arrow or Excel file.")
        if max(map(len, self.columns)) > _MOST_NAME:
            raise PolarevalError(
                f"{file.name} is no table: a column name passes the limit of {_MOST_NAME:,} characters."
            )
        size = file.path.stat().st_size
        self.estimated_rows = size * len(self.sample) // max(len(body), 1)
        self._top = "".join(lines[: self._header_end])
        self._marks: int | None = None  # the separators between cells, below the header
        self._path, self._skipped_lines, self._skipped_rows = file.path, self._header_end, list[int]()
        self._inspected = False
        refuse_totals(self._last_row(size), self.sample, self._all_rows(), file.name)
        # Polars takes a quote after padding for a letter.
        if re.search(rf'(?m)(^|[{self._separator}]) +"', body):
            self._rewrite()

    def follower(self, file: File) -> TextTable | None:
        if file.format != "text" or self._inspected or self.columns != self._header:
            return None
        text = self._plain_text(file)
        if text is None or re.search("(?i)total|sum", text.rstrip().rpartition("\n")[2]):
            return None
        table = copy.copy(self)
        table.file, table._path, table._marks = file, file.path, text.count(self._separator)
        table.estimated_rows = text.count("\n") + (not text.endswith("\n"))
        return table if table._marks == (len(self.columns) - 1) * table.estimated_rows else None

    def _plain_text(self, file: File) -> str | None:
        """The rows of a small UTF-8 file with this header and regular quotes, less their quoted cells."""
        content = file.head()
        try:
            text = content.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            return None
        if len(content) == HEAD_BYTES or not text.startswith(self._top):
            return None
        text = text.removeprefix(self._top)
        if '"' in text:
            inside = rf"[^\n{self._separator}]"
            text = re.sub(rf'"(?<!{inside}")[^"\\\n]*+(?:""[^"\\\n]*+)*+"(?!{inside})', "", text)
        return None if '"' in text or "\r" in text else text

    @property
    def layout(self) -> Hashable:
        is_rewritten = self._path != self.file.path
        return self if is_rewritten or self._skipped_rows else (self._separator, self._top, *self.columns)

    def _all_rows(self) -> Iterator[list[str]]:
        with self.file.path.open(encoding="utf-8-sig", errors="replace") as stream:
            for _, _, cells in _records(islice(stream, self._header_end, None), self._separator, self.file.name):
                yield cells

    def _last_row(self, size: int) -> list[str]:
        with self.file.path.open("rb") as stream:
            stream.seek(max(size - _TAIL_BYTES, 0))
            lines = [line for line in stream.read().decode(errors="replace").splitlines() if not _IS_FILLER(line)]
        cells = [cell for record in _records(lines[-1:], self._separator, self.file.name) for cell in record[2]]
        return cells if self.columns[-1] else cells[:-1]

    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        return self.cells(positions, {})

    def cells(self, positions: Mapping[str, int], dtypes: Dtypes, more: Sequence[TextTable] = ()) -> pl.LazyFrame:
        uses = Counter(positions.values())
        parsed = {at: dtypes[alias] for alias, at in positions.items() if alias in dtypes and uses[at] == 1}
        frame = pl.scan_csv(
            [self._path, *(table.file.path for table in more)],
            has_header=False,
            separator=self._separator,
            skip_lines=self._skipped_lines,
            schema={f"column_{at}": parsed.get(at, pl.String) for at in range(len(self.columns))},
            missing_columns="insert",
            glob=False,
            include_file_paths=FILE if more else None,
        )
        if self._skipped_rows:
            frame = frame.with_row_index("row").filter(~pl.col("row").is_in(self._skipped_rows))
        cells = {alias: pl.col(f"column_{at}").cast(dtypes.get(alias, pl.String)) for alias, at in positions.items()}
        return frame.select(*([FILE] if more else []), **cells)

    def expected_rows(self) -> float | None:
        if self._inspected:
            return None
        return (self._marks or self._count_marks()) / (len(self.columns) - 1) if len(self.columns) > 1 else -1

    def _count_marks(self) -> int:
        if (text := self._plain_text(self.file)) is not None:
            return text.count(self._separator)
        buffer, count = np.empty(1 << 20, np.uint8), -self._top.count(self._separator)
        with self._path.open("rb", buffering=0) as stream:
            while size := stream.readinto(buffer.data):
                count += int(np.count_nonzero(buffer[:size] == ord(self._separator)))
        return count

    def inspect(self) -> bool:
        if self._inspected:
            return False
        mark = f"[{self._separator}]".replace("[ ]", r"\x20")
        cell = rf'(?:[^"\r{self._separator}]*|"(?:[^"]|"")*")'
        line = pl.col("line")
        filler = line.str.contains(_FILLER)
        regular = line.str.contains(rf"^{cell}(?:{mark}{cell}){{{len(self.columns) - 1}}}$")
        lines = pl.scan_lines(self._path, glob=False).slice(self._header_end).with_row_index("row")
        header = line == self._separator.join(self._header)
        # Polars makes one row of such a filler line, which can then be skipped by its number.
        narrow = line.str.count_matches(mark) < len(self.columns)
        harmless = filler & narrow & (regular | ~line.str.contains('"'))
        odd = lines.filter(filler | header | ~regular).select("row", harmless=harmless).head(_MOST_SKIPPED)
        try:
            found = odd.collect()
        except pl.exceptions.ComputeError:  # not UTF-8, or too wide for a pattern
            found = None
        if found is None or found.height == _MOST_SKIPPED or not found["harmless"].all():
            self._rewrite()
        else:
            self._skipped_rows, self._inspected = found["row"].to_list(), True
        return found is None or not found.is_empty()

    def place(self, row: int) -> str:
        return f"{self.file.name}, line {next(islice(self._rows(), row, None))[0]}"

    def _rewrite(self) -> None:
        path, rows = self._scratch.path(), 0
        with path.open("w", encoding="utf-8", newline="") as stream:
            write = csv.writer(stream, delimiter=self._separator).writerow
            for rows, (_, _, cells) in enumerate(self._rows(), 1):  # noqa: B007
                write(cells)
        self._path, self._skipped_lines, self.estimated_rows, self._inspected = path, 0, rows, True

    def _rows(self) -> Iterator[Record]:
        """The rows below the header, each checked to be as wide as the table."""
        mark, width = self._separator, len(self.columns)
        header = [name.strip() for name in self._header]
        records: Iterable[Record]
        if width > 1 and all(line.count(mark) == width - 1 or _IS_FILLER(line) for line in self._lines()):
            # Each line is a row, so a quote that seems to span lines is part of a text, as TSV has it.
            numbered = enumerate(self._lines(), self._header_end + 1)
            records = ((at, at, _split(line, mark)) for at, line in numbered if not _IS_FILLER(line))
        else:
            records = _records(self._lines(), mark, self.file.name, self._header_end, strict=True)
        for record in records:
            if record[2][0].strip() == header[0] and [each.strip() for each in record[2]] == header:
                continue  # files joined into one
            if len(record[2]) != width:
                raise self._ragged(record)
            yield record

    def _lines(self) -> Iterator[str]:
        with self.file.path.open(encoding="utf-8-sig") as stream:
            yield from islice(stream, self._header_end, None)

    def _ragged(self, record: Record) -> PolarevalError:
        first, last, cells = record
        if last > first:
            advice = "Check that its quotes are closed."
        elif len(cells) > len(self.columns):
            advice = f"Put cells that hold {self._separator!r} in quotes."
        else:
            advice = "Complete or delete that line."
        count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
        return PolarevalError(
            f"{self.file.name}, line {first} has {count} where the table has {len(self.columns)}. {advice}"
        )


def _records(lines: Iterable[str], separator: str, name: str, above: int = 0, strict: bool = False) -> Iterator[Record]:
    """The rows that are not filler, with their line numbers. If `strict`, bad quotes raise."""
    padded = re.compile(rf'" +(?=[{separator}]|$)' if separator != " " else '" +$')
    escaped = re.compile(rf'\\"[^"\n{separator}]')  # Spark and MySQL write \" for a quote

    def standard(line: str) -> str:
        return padded.sub('"', line.replace('\\"', '""') if escaped.search(line) else line)

    lines = (standard(line) if '"' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first = above + 1
    try:
        for cells in reader:
            if not _IS_FILLER(separator.join(cells)):
                yield first, above + reader.line_num, cells
            first = above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise PolarevalError(
                f"{name}, line {first} has a cell past the limit of {_MOST_CELL:,} characters."
            ) from error
        raise PolarevalError(
            f'{name}, line {first} has a quote that is not closed. Inside a quoted cell, write a quote as "".'
        ) from error


def _split(line: str, separator: str) -> list[str]:
    cells = line.removesuffix("\n").split(separator)
    if '"' not in line:
        return cells
    quoted = (re.fullmatch(r' *"((?:[^"]|"")*)" *', cell) or cell for cell in cells)
    return [each if isinstance(each, str) else each[1].replace('""', '"') for each in quoted]


def _merit(records: list[Record], wanted: Sequence[str], separator: str) -> tuple[int, bool, int]:
    """The right separator sets the wanted names apart, and cuts the most rows into equally many cells."""
    rows = [cells for _, _, cells in records]
    if not rows:
        return 0, False, 0
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return (
        matches(rows[header_row(rows, wanted)], wanted),
        width > 1 and separator != " ",
        count * (width > 1),
    )


def _names(header: list[str], sample: list[list[str]], quoted: bool) -> list[str]:
    """A name for each cell of a row, where the header has one more or one less than every row."""
    names = [name.strip() for name in header]
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else len(names)
    if width < len(names):
        return names if any(names[width:]) else names[:width]
    if not any(cell.strip() for row in sample for cell in row[len(names) :]):
        return names + [""] * (width - len(names))
    if width == len(names) + 1 and quoted and len({row[0] for row in sample}) == len(sample):
        return ["", *names]  # the row names of R's write.table
    return names
