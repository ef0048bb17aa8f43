"""From a path, a folder, a glob or standard input to plain local files, each of a known format."""

import bz2
import glob
import gzip
import logging
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import unquote

import polars as pl

from polareval.errors import PolarevalError, listing

Format = Literal["parquet", "arrow", "arrow stream", "workbook", "text"]

HEAD_BYTES = 256 * 1024

_MAGIC: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_PACKED: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
_SUFFIXES = {
    "CSV": "csv|tsv|tab|psv",
    "Parquet": "parquet|pq|parq",
    "Arrow": "arrow|arrows|ipc|feather",
    "JSON": "json|jsonl|ndjson",
    "Excel": "xlsx|xlsm|xlsb|xls|ods",
}


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file where the file itself leaves doubt."""

    encoding: str | None = None
    sheet: str | int | None = None
    date_format: str | None = None


class Scratch:
    """A private folder for unpacked and recoded copies. It is made on first use, and goes with its owner."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._count = 0

    def keep(self) -> None:
        """Last until the process ends, for the sake of a lazy query that may outlive the owner."""
        if self._folder:
            _KEPT.add(self)

    def path(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="polareval-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._count += 1
        return self._folder / str(self._count)

    def copy(self, stream: IO[bytes]) -> Path:
        path = self.path()
        with path.open("wb") as target:
            shutil.copyfileobj(stream, target)
        return path


_KEPT: set[Scratch] = set()


@dataclass(frozen=True)
class File:
    """A file that is ready to read. `path` may be a copy; `name` is what the user knows it by."""

    name: str
    path: Path
    format: Format
    partitions: dict[str, str | None]
    """The values in Hive folder names, such as `day=2026-03-01`."""
    url: str | None = None
    """Where Polars reads a Parquet or Arrow file that is not local. It then has no `path`."""

    def head(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(HEAD_BYTES)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong while reading into a short error that names the source."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise _wrong_encoding(name, "utf-8") from error
    except (
        OSError,
        EOFError,
        RecursionError,
        UnicodeError,
        zlib.error,
        lzma.LZMAError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        raise PolarevalError(f"Cannot read {name}: {cause(error)}.") from None


def cause(error: BaseException) -> str:
    """An error in one line. Of a cloud store's reply only the gist is kept, as the rest may quote keys and tokens."""
    text = getattr(error, "strerror", None) or str(error).strip()
    if status := re.search(r"status code\D{0,40}?(?:\[\d+m\D*)*(\d{3} [A-Za-z ]+)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"the store answered {status[1].strip()}" + (f" ({code[1]})" if code else "")
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", text.partition("\n")[0]).rstrip(".")


def find(patterns: Sequence[str], scratch: Scratch) -> list[File]:
    """The files behind paths, folders, globs and "-", in order. A file that is named twice counts once."""
    if list(patterns) == ["-"]:
        if sys.stdin is None or sys.stdin.isatty():
            raise PolarevalError('"-" reads standard input, but nothing is piped in.')
        return [_ready("standard input", scratch.copy(sys.stdin.buffer), {}, scratch)]
    paths = {os.path.realpath(path): path for pattern in patterns for path in expand(pattern)}.values()
    alike = len({path.name for path in paths}) < len(paths)
    return [_ready(str(path) if alike else path.name, path.absolute(), partitions(path), scratch) for path in paths]


def expand(pattern: str) -> list[Path]:
    """The files behind one path, folder or glob."""
    if not pattern:  # as an unset shell variable gives; Path would take it for the current folder
        raise PolarevalError("The path of the data is empty.")
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111  (Path.expanduser raises on "~$book.xlsx")
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        return [path]
    if not re.search(r"[*?[]", pattern):
        raise PolarevalError(f'There is no file "{pattern}".')
    found = [Path(each) for each in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    fixed = next(parent for parent in path.parents if not re.search(r"[*?[]", str(parent)))
    found = [each for each in found if is_data(each.relative_to(fixed))]
    files = [file for each in found for file in (_in_folder(each) if each.is_dir() else [each])]
    if not files:
        raise PolarevalError(f'No file matches "{pattern}".')
    return files


def _in_folder(folder: Path) -> list[Path]:
    below = [path for path in sorted(folder.rglob("*")) if is_data(path.relative_to(folder)) and path.is_file()]
    by_format = {
        name: paths
        for name, suffixes in _SUFFIXES.items()
        if (paths := [path for path in below if re.search(rf"(?i)\.({suffixes})(\.gz|\.bz2|\.xz)?$", path.name)])
    }
    if not by_format:
        raise PolarevalError(f'The folder "{folder}" has no CSV, Parquet, Arrow, JSON or Excel files.')
    paths, *others = by_format.values()
    if others:
        raise PolarevalError(
            f'The folder "{folder}" mixes {listing(by_format)} files. '
            f'Choose with a glob, such as "{folder / ("*" + paths[0].suffix)}".'
        )
    return paths


def is_data(relative: Path) -> bool:
    """Spark leaves `_SUCCESS` and `_temporary/` beside its data, Excel a `~$` lock, macOS `._` files."""
    aside = [part for part in relative.parts if part.startswith((".", "_", "~$")) and "=" not in part]
    return not aside or (aside == [relative.name] and re.fullmatch(r"_.*\.(csv|tsv|parquet)", aside[0]) is not None)


def partitions(path: Path) -> dict[str, str | None]:
    """The keys and values of the Hive folders above a file."""
    pairs = (folder.split("=") for folder in path.absolute().parent.parts if folder.count("=") == 1)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _ready(name: str, path: Path, hive: dict[str, str | None], scratch: Scratch) -> File:
    with reading(name):
        with path.open("rb") as stream:
            # A pipe can be read only once.
            path = path if path.is_file() else scratch.copy(stream)
        with path.open("rb") as stream:
            start = stream.read(10)
        for magic, unpack in _PACKED.items():
            if start.startswith(magic):
                with unpack(path) as stream:
                    return _ready(name, scratch.copy(stream), hive, scratch)
    if not start:
        raise PolarevalError(f"{name} is empty.")
    form: Format = next((form for magic, form in _MAGIC.items() if start.startswith(magic)), "text")
    if form == "text" and re.search(rf"(?i)\.({_SUFFIXES['Parquet']}|{_SUFFIXES['Arrow']}|xlsx)$", name):
        raise PolarevalError(f"{name} is damaged, or is not the kind of file that its name says.")
    if name.lower().endswith((".zip", ".zst", ".7z", ".tar", ".tar.gz", ".tgz")):
        raise PolarevalError(f"{name} is an archive. Unpack it first; .gz, .bz2 and .xz files are read as they are.")
    return File(name, path, form, hive)


def as_utf8(file: File, encoding: str | None, scratch: Scratch) -> File:
    """The text file as Polars needs it: UTF-8, with a line feed at the end of each line."""
    head = file.head()
    if encoding is None:
        import chardet

        lines = head.rpartition(b"\n")[0] if len(head) == HEAD_BYTES else head  # no letter cut in two
        guess = chardet.detect(
            lines, max_bytes=HEAD_BYTES, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False
        )
        encoding = (guess["encoding"] or "ascii").replace("ascii", "utf-8")
        if not encoding.startswith("utf"):
            logging.getLogger(__name__).warning(
                "%s seems to be %s text. If letters look wrong, pass encoding= (--encoding).",
                file.name,
                encoding,
            )
    if encoding in ("utf-8", "utf-8-sig") and not re.search(rb"\r[^\n]", head):
        return file
    copy = scratch.path()
    try:
        with (
            file.path.open(encoding=encoding) as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except LookupError:
        raise PolarevalError(f'There is no encoding "{encoding}". Try "utf-8", "utf-16" or "cp1252".') from None
    except UnicodeError as error:
        raise _wrong_encoding(file.name, encoding) from error
    return replace(file, path=copy)


def _wrong_encoding(name: str, encoding: str) -> PolarevalError:
    other = "utf-8" if encoding == "cp1252" else "cp1252"
    return PolarevalError(
        f"{name} is not {encoding} text. If it is text, give its encoding, "
        f'such as encoding="{other}" (--encoding {other}).'
    )
