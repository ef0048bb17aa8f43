"""CSV, JSON and Excel files as they are really saved give the rows of a clean file, or name their fault."""

import bz2
import gzip
import io
import json
import lzma
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pytest

from polareval.errors import PolarevalError
from polareval.inputs.sources import FileOptions, open_source

KINDS = {"label": "label", "score": "number", "city": "key"}
ROWS = [(1, 0.75, "Zürich"), (0, 0.25, "Orléans"), (1, 0.5, "Málaga")]
CLEAN = "label,score,city\n1,0.75,Zürich\n0,0.25,Orléans\n1,0.5,Málaga\n"
HEADER, *LINES = CLEAN.splitlines()
RECORDS = [dict(zip(KINDS, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FRAME = pd.DataFrame(RECORDS)


@pytest.fixture(params=["read", "scan"])
def rows(request, tmp_path):
    def read(content, name="p.csv", kinds=KINDS, **options):
        path = tmp_path / name
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_source(path, list(kinds), FileOptions(**options))
        return getattr(source, request.param)(kinds).lazy().collect().rows()

    return read


def with_notes(*notes):
    return f"note,{HEADER}\n" + "".join(f"{note},{line}\n" for note, line in zip(notes, LINES, strict=True))


ORDINARY = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2 at its quickest": bz2.compress(CLEAN.encode(), 1),
    "a column and its copy": with_notes(0.75, 0.25, 0.5).replace("note", "score"),
    "xz": lzma.compress(CLEAN.encode()),
    "title rows": '"Churn" scores, March\nlabel,churned within 30 days\n\n' + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "rows of bare separators": CLEAN + ",,\n,,\n",
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",Orléans", ', "Orléans" '),
    "header in capitals": CLEAN.replace(HEADER, " LABEL,Score ,City"),
    "a separator after each line": CLEAN.replace("\n", ",\n"),
    "a separator after each row": HEADER + "\n" + ",\n".join(LINES) + ",\n",
    "a separator after the header": CLEAN.replace("city", "city,"),
    "pandas index": FRAME.to_csv(),
    "R's write.table": '"label" "score" "city"\n'
    + "".join(f'"{at}" {a} {b} "{c}"\n' for at, (a, b, c) in enumerate(ROWS, 1)),
    "psql": f"{HEADER}\n------+------+-----\n".replace(",", " | ")
    + "\n".join(LINES).replace(",", " | ")
    + "\n(3 rows)\n",
    "files joined by cat": f"{HEADER}\n{LINES[0]}\n{HEADER}\n{LINES[1]}\n{LINES[2]}\n",
    "quoted separators": with_notes('"a, b"', "c", '"d ""e"", f"'),
    "quoted line breaks": with_notes('"a\n\nb"', "c", '"d\r\ne"'),
    "quotes as plain letters": with_notes('"so', "c", 'good"').replace(",", "\t"),
    "NumPy's header": "# " + CLEAN,
    "inch marks": with_notes('5" disk', "c", '3" disk'),
    "Spark's escaped quotes": with_notes(r'"a \"b, c\" d"', "c", r'"C:\"'),
    "a very long cell": with_notes("a" * 300_000, "b", "c"),
}


@pytest.mark.parametrize("content", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_csv_gives_the_rows_of_a_clean_one(rows, content):
    assert rows(content) == ROWS


@pytest.mark.parametrize("name", ["semicolons and decimal commas", "title rows", "pandas index", "psql"])
def test_the_header_is_found_without_any_wanted_name(tmp_path, name):
    (tmp_path / "p.csv").write_text(
        ORDINARY[name].replace("label,churned within 30 days", "").replace(", March", ""), "utf-8"
    )
    assert open_source(tmp_path / "p.csv", []).columns == list(KINDS)


def test_inch_marks_in_an_unused_column_lose_no_rows(rows):
    assert rows('y,note,z\n1,5" disk,a\n0,b,a\n1,3" disk,a\n', kinds={"y": "label"}) == [(1,), (0,), (1,)]


def test_a_repeated_header_is_not_a_class(rows):
    assert rows("y,p\na,b\ny,p\nb,b\n", kinds={"y": "label", "p": "label"}) == [("a", "b"), ("b", "b")]


def test_a_row_that_is_blank_only_in_the_used_columns_is_kept_as_missing(rows):
    assert rows("id,y\n1,1\n2,\n,\n", kinds={"y": "label"}) == [(1,), (None,)]


def test_a_guessed_encoding_is_told_and_a_given_one_overrides_it(rows, caplog):
    assert rows(CLEAN.encode("mac_roman"), encoding="mac_roman") == ROWS
    assert not caplog.messages
    rows(CLEAN.encode("cp1252"))
    assert "p.csv seems to be " in caplog.text


MANY = CLEAN.replace("ü", "u").replace("é", "e").replace("á", "a") + "1,0.5,Oslo\n" * 30_000
FAULTY = {
    "a cell too many": (MANY + "1,0,5,Oslo\n", "line 30005 has 4 cells where the table has 3. Put cells"),
    "a cut-off line": (MANY + "1,0.4", "line 30005 has 2 cells where the table has 3"),
    "unquoted decimal commas": (CLEAN.replace(".", ","), "line 2 has 4 cells"),
    "an open quote": (CLEAN.replace("Orl", '"Orl,'), "line 3 has a quote that is not closed"),
    "a bad cell below other lines": (
        "Title\n" + with_notes('"a\nb"', "c", "d").replace("0.5", "x").replace("\nd", "\n\nd"),
        'line 7, column "score": "x"',
    ),
    "a row of units": (CLEAN.replace("city\n", "city\n,%,\n"), 'line 2, column "score": "%"'),
    "a row of totals": (with_notes("a", "b", "c") + "Total,2,1.5,\n", "ends with a row of totals"),
    "a full row of totals": ("city,y,score\na,0,0.2\nb,1,0.7\nc,1,0.5\nTotal,2,1.4\n", "ends with a row of totals"),
    "totals far below": ("city,y,score\n" + "a,1,0.25\n" * 300 + "Sum,300,75\n", "ends with a row of totals"),
    "a late byte of another encoding": (MANY.encode() + b"1,0.5,Z\xfcrich\n", "--encoding cp1252"),
    "a misspelt column": (CLEAN.replace("score", "scores"), 'no column "score". Did you mean "scores"'),
    "a column twice": (with_notes(1, 2, 3).replace("note", "score"), '"score" could be any of 2 columns'),
    "one long word": ("x" * 50_000, "^p.csv is no table: a column name passes the limit of 10,000 characters.$"),
    "one long line": ("0.5," * 600_000, "^p.csv is no table: line 1 passes the limit of 2,000,000 characters.$"),
    "no bytes": ("", "p.csv is empty"),
    "only blanks": ("\n \n", "p.csv is empty"),
    "a cut-off gzip": (gzip.compress(MANY.encode())[:-20], "Cannot read p.csv: Compressed file ended"),
    "a picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", "p.csv is not "),
}


@pytest.mark.parametrize(("content", "message"), FAULTY.values(), ids=FAULTY)
def test_a_faulty_csv_is_refused_with_its_cause(rows, content, message):
    with pytest.raises(PolarevalError, match=message):
        rows(content)


@pytest.mark.parametrize(("encoding", "message"), [("utf-9", 'no encoding "utf-9"'), ("utf8", "is not utf8 text")])
def test_a_wrong_encoding_is_named(rows, encoding, message):
    with pytest.raises(PolarevalError, match=message):
        rows(CLEAN.encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES,
        JSON_LINES.replace("\n", "\r\n \r\n").encode("utf-8-sig"),
        JSON_LINES.replace("0.25", '"25%"').replace("}", ', "extra": {"a": NaN}}'),
        json.dumps({"model": "v2", "predictions": RECORDS}, indent=2),
        json.dumps(FRAME.to_dict("list")),
        *(FRAME.set_axis(["a.png", "b.png", "c.png"]).to_json(orient=each) for each in ["columns", "index"]),
        *(FRAME.to_json(orient=each) for each in ["records", "columns", "index", "split", "table"]),
    ],
)
def test_json_is_read_in_its_usual_layouts(rows, content):
    assert rows(content, "p [1].json") == ROWS


def test_json_objects_that_share_no_key_are_not_squared(rows):
    content = json.dumps({f"column {at}": {f"row {at}": at} for at in range(12_000)})
    assert rows(content, "p.json", {"column 1": "number"})[:3] == [(None,), (1,), (None,)]


def test_a_json_key_may_first_appear_on_a_late_line(rows):
    assert rows('{"label": 1, "score": 0.5}\n' * 3000 + JSON_LINES, "p.jsonl")[-4:] == [(1, 0.5, None), *ROWS]


def test_pythons_nan_and_infinity_are_read_from_json_lines(rows):
    content = JSON_LINES.replace("0.75", "Infinity").replace("0.25", "NaN")
    assert [row[1] for row in rows(content, "p.jsonl")] == [float("inf"), None, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON_LINES * 100 + '\n{"score": "high"}', 'line 302, column "score": "high" is not a number'),
        (JSON_LINES * 100 + '{"label": 1, "sco', "line 301 is not valid JSON"),
        (JSON_LINES + "[1]", "line 4 is not a JSON object"),
        (json.dumps([*RECORDS, {"score": [0.2, 0.8]}]), 'record 4, column "score"'),
        ('[{"label": "\\ud83d", "score": 1, "city": 1}]', "Cannot read p.json"),
        ("[1, 2]", "holds no table"),
    ],
)
def test_faulty_json_is_refused_with_its_place(rows, content, message):
    with pytest.raises(PolarevalError, match=message):
        rows(content, "p.json")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    return book


TABLE = [list(KINDS), *ROWS]


def test_the_table_is_found_on_a_later_sheet_below_a_title(rows):
    shifted = [[None, *row] for row in [[], ["Scores"], [], *TABLE[:2], [], *TABLE[2:]]]
    assert rows(workbook(Notes=[["Read me"]], Empty=[], Data=shifted), "p.xlsx") == ROWS


def test_excel_cells_keep_every_digit_and_their_zeros(rows):
    lines = [(0.123456789012345, "007", date(2026, 3, 4)), (1e-12, 7, "2026-03-05"), ("0,5", "NA", None)]
    result = rows(workbook(Data=[["a", "b", "c"], *lines]), "p.xlsx", {"a": "number", "b": "key", "c": "time"})
    assert result == [
        (0.123456789012345, "007", date(2026, 3, 4)),
        (1e-12, "7", date(2026, 3, 5)),
        (0.5, "NA", None),
    ]


def test_a_merged_cell_holds_for_all_its_rows(rows):
    frame = pd.DataFrame({"g": ["a", "a", "b", "b"], "id": range(4), "h": ["x", None, "y", None]})
    frame.set_index(["g", "id"]).to_excel(content := io.BytesIO(), startrow=2, startcol=27, engine="openpyxl")
    result = rows(content.getvalue(), "p.xlsx", {"g": "key", "h": "key"})
    assert result == [("a", "x"), ("a", None), ("b", "y"), ("b", None)]


@pytest.mark.parametrize("sheet", ["Test", "test", 2, "2"])
def test_a_sheet_is_chosen_by_name_or_place(rows, sheet):
    assert rows(workbook(Train=TABLE[:2], Test=TABLE), "p.xlsx", sheet=sheet) == ROWS


@pytest.mark.parametrize(
    ("content", "sheet", "message"),
    [
        (workbook(Train=TABLE, Test=TABLE), None, 'sheets "Train" and "Test". .*--sheet'),
        (workbook(Train=TABLE), "Trian", 'no sheet "Trian". Did you mean "Train"'),
        (workbook(Data=[[], *TABLE, [], [1, "x"]]), None, 'sheet "Data", row 7, column "score": "x"'),
        (workbook(Data=[["city", "y", "score"], ["a", 1, 0.5], ["b", 1, 0.25], ["Total", 2, 0.75]]), None, "totals"),
        (workbook(Data=[*TABLE, ["Total", 1.5]]), None, "row of totals"),
        (workbook(Data=[]), None, "is empty"),
        (b"PK\x03\x04 cut off", None, "may be damaged"),
    ],
)
def test_a_faulty_workbook_is_refused_with_its_cause(rows, content, sheet, message):
    with pytest.raises(PolarevalError, match=message):
        rows(content, "p.xlsx", sheet=sheet)


def test_a_stray_cell_in_the_far_corner_of_a_sheet_is_named(rows):
    book = workbook(Data=TABLE)
    book["Data"]["XFD1048576"] = "x"
    with pytest.raises(PolarevalError, match='sheet "Data" spans over 100 million cells'):
        rows(book, "p.xlsx")


@pytest.mark.parametrize("name", [name for name in ORDINARY if name != "a very long cell"])
def test_a_file_among_others_of_its_header_is_read_as_it_is_alone(tmp_path, name):
    for at, content in enumerate([CLEAN, ORDINARY[name], ORDINARY[name], CLEAN, CLEAN]):
        (tmp_path / f"{at}.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert open_source(tmp_path, list(KINDS)).read(KINDS).rows() == ROWS * 5


@pytest.mark.parametrize(
    ("last", "message"),
    [("1,0,5,Oslo", "line 5 has 4 cells"), ("1,x,Oslo", 'line 5, column "score"'), ("Total,2,", "ends")],
)
def test_a_fault_among_files_of_one_header_names_its_file(tmp_path, last, message):
    for at, content in enumerate([CLEAN, CLEAN + last, CLEAN]):
        (tmp_path / f"{at}.csv").write_text(content, "utf-8")
    with pytest.raises(PolarevalError, match=f"^1.csv,? {message}"):
        open_source(tmp_path, list(KINDS)).read(KINDS)


def test_one_column_can_serve_twice(rows):
    assert rows("y,z\n1,2\n", kinds={"y": "number", "Y": "key"}) == [(1.0, 1)]


def test_a_header_alone_gives_no_rows(rows):
    assert rows(HEADER) == []


def test_names_that_look_like_patterns_are_literal(rows):
    frame = pl.DataFrame({"ab": [9], "^a.*$": [0.5], "*": ["x"], "row": [1], "fits": [2]})
    kinds = {"^a.*$": "number", "*": "key", "row": "label", "fits": "key"}
    assert rows(frame.write_csv(), kinds=kinds) == [(0.5, "x", 1, 2)]
    assert rows(frame.write_ndjson(), "p.jsonl", kinds) == [(0.5, "x", 1, 2)]


def test_a_value_called_total_is_no_row_of_totals(rows):
    assert rows("y,note\ntotal,a\ntotal,\n", kinds={"y": "label"}) == [("total",), ("total",)]
    assert rows("y,score\ndate,0.4\nshop,0.7\ntotal,0.9\n", kinds={"y": "label"})[-1] == ("total",)
    sorted_last = "field,y\n" + "date,0\n" * 250 + "total,1\n" * 250
    running_id = "field,id\n" + "".join(f"date,{i}\n" for i in range(30_000)) + "total,30001\n"
    for text in (sorted_last, running_id):
        assert rows(text, kinds={"field": "label"})[-1] == ("total",)
