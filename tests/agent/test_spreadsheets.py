import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook

from exitgate_agent.builtin.spreadsheets.scripts import common, export, load, query

CLEAN = "item,zip,price\ncafé,01234,1234.5\nmug,99501,3\n"
ROWS = [("café", "01234", 1234.5), ("mug", "99501", 3)]


@pytest.fixture
def script(monkeypatch):
    def run(module, *arguments):
        monkeypatch.setattr("sys.argv", ["script", *arguments])
        common.run(module.main)

    return run


@pytest.fixture
def loaded(script):
    def run(content, *flags, name="t.csv"):
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        script(load, name, "t", *flags)
        with closing(sqlite3.connect("data.db")) as database:
            return database.execute("SELECT * FROM t").fetchall()

    return run


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r"), []),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", " , ").replace("\n", ",\n\n") + ",,\n", []),
        ("sep=;\n" + CLEAN.replace(",", ";"), []),
        ("Sales\n\n" + CLEAN, ["--skip", "1"]),
        (CLEAN + "Total,,1237.5\n", ["--footer", "1"]),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.replace("1234.5", '"$1,234.50"'), ["--decimal", "."]),
        (CLEAN.replace(",", ";").replace("1234.5", "1.234,5 €"), ["--decimal", ","]),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_rows(loaded, content, flags):
    assert loaded(content, *flags) == ROWS


@pytest.mark.parametrize(
    ("content", "sentence"),
    [
        ("Sales\n\n" + CLEAN, "give --skip"),
        ("Sales,,\n" + CLEAN, "give --skip"),
        (CLEAN.encode("cp1252"), "Give --encoding"),
        (CLEAN.encode("utf-16"), "Give --encoding"),
        (CLEAN.replace("1234.5", '"1,234"'), "Row 2 has '1,234' in the column 'price'"),
        (CLEAN.replace(",", ";").replace("1234.5", "1.234"), "--decimal"),
        (CLEAN + "pot,1,n/a\n", "--null 'n/a'"),
        (CLEAN + "pot,1\n", "Row 4 has 2 fields"),
        (CLEAN + 'pot,"1,2\n', "broken quoting"),
        (CLEAN + "Total,,1237.5\n", "--footer 1"),
        (CLEAN + CLEAN, "repeats the heading"),
        ("a,A\n1,2\n", "names a column twice"),
        ("", "no rows"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused_with_the_mend(loaded, content, sentence):
    with pytest.raises(SystemExit, match=sentence):
        loaded(content)
    assert not Path("data.db").exists()


def test_a_decimal_mark_that_contradicts_the_file_is_refused(loaded):
    with pytest.raises(SystemExit, match=r"1234\.5"):
        loaded(CLEAN, "--decimal", ",")


def test_a_table_is_replaced_only_on_request(loaded):
    loaded(CLEAN)
    with pytest.raises(SystemExit, match="already exists"):
        loaded("a\n1\n")
    assert loaded("a,b\n1,n/a\n2,3\n", "--replace", "--null", "n/a", "--text", "a") == [("1", None), ("2", 3)]


def test_json_keeps_its_types_and_names_stay_names(loaded):
    records = [{'a"); DROP TABLE t; --': "12", "b": {"c": 1}}, {"d": 1.5}]
    assert loaded(json.dumps(records), name="t.json") == [("12", '{"c": 1}', None), (None, None, 1.5)]


def test_a_workbook_is_loaded_unless_a_formula_has_no_result(loaded):
    book = Workbook()
    for row in (["day", "n"], [datetime.fromisoformat("2026-01-02"), 3]):
        book.active.append(row)
    book.save("t.xlsx")
    assert loaded(None, name="t.xlsx") == [("2026-01-02", 3)]
    book.active.append([None, "=1+1"])
    book.save("t.xlsx")
    with pytest.raises(SystemExit, match="B3 is a formula"):
        loaded(None, name="t.xlsx")


def test_text_stays_text_in_a_workbook(loaded, script):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "#N/A", "007", "2026-01-02", "<b>&"]
    loaded(json.dumps([{"=heading": text} for text in texts]), name="t.json")
    script(export, "out/a.xlsx", "--sheet", "S", "SELECT * FROM t")
    cells = load_workbook("out/a.xlsx")["S"]["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=heading", *texts]]
    with zipfile.ZipFile("out/a.xlsx") as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


def test_what_excel_would_change_is_kept_as_text(loaded, script):
    loaded(CLEAN)
    sql = "SELECT 1234567890123456789, 9e999, char(27), NULL, 2.5 AS n"
    script(export, "a.xlsx", "--sheet", "S", sql, "--format", "n", "0.00")
    row = load_workbook("a.xlsx")["S"][2]
    assert [cell.value for cell in row] == ["1234567890123456789", "inf", "_x001B_", None, 2.5]
    assert row[-1].number_format == "0.00"


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["t.csv", "--sheet", "S", "SELECT 1"], "Give --replace"),
        (["a.xlsx", "--sheet", "a/b", "SELECT 1"], "Invalid character"),
        (["a.xlsx", "--sheet", "S", "SELECT 1", "--sheet", "s", "SELECT 1"], "a title of its own"),
        (["a.xlsx", "--sheet", "S", "SELECT hex(zeroblob(20000))"], "A2 would have 40,000 characters"),
        (["a.xlsx", "--sheet", "S", "SELECT 1", "--format", "n", "0"], "no sheet has: n"),
        (["a.xlsx", "--sheet", "S", "DELETE FROM t"], "readonly"),
    ],
)
def test_an_export_that_cannot_be_right_writes_nothing(loaded, script, arguments, sentence):
    loaded(CLEAN)
    with pytest.raises(SystemExit, match=sentence):
        script(export, *arguments)
    assert not Path("a.xlsx").exists() and Path("t.csv").read_text() == CLEAN


def test_a_query_says_when_there_are_more_rows(loaded, script, capsys):
    loaded(CLEAN)
    script(query, "SELECT item FROM t", "--limit", "1")
    assert '\n["item"]\n["café"]\nThere are more rows.' in capsys.readouterr().out
