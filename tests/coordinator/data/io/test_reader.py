import csv
import gzip
import io
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from skerry.coordinator.data.io import delimited, limits
from skerry.coordinator.data.io.reader import read_table
from skerry.engine.errors import SkerryError

HEADER = "date,ticker,close,volume\n"
ROWS = "2024-01-05,AA,1234.5,10\n2024-01-12,NA,2.25,20\n2024-01-19,SUM,3.5,30\n"
PLAIN = HEADER + ROWS
EXPECTED = {
    "date": list(pd.date_range("2024-01-05", periods=3, freq="7D")),
    "ticker": ["AA", "NA", "SUM"],
    "close": [1234.5, 2.25, 3.5],
    "volume": [10, 20, 30],
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_content


@pytest.fixture
def read_column(read_content):
    def read_column(*cells, **options):
        return read_content("id,v\n" + "".join(f'r,"{cell}"\n' for cell in cells), **options)["v"].tolist()

    return read_column


def join_notes(table):
    return "\n".join(table.attrs["notes"])


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (PLAIN, ""),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), ""),
        (PLAIN.replace("\n", "\r"), ""),
        (PLAIN.replace("\n", "\n\n"), ""),
        (PLAIN.replace("\n", ",\n"), ""),
        (HEADER + ROWS.replace("\n", ",\n"), ""),
        (PLAIN.replace(",", " , "), ""),
        (PLAIN.replace(",", "\t"), ""),
        (PLAIN.replace(",", "|"), ""),
        (PLAIN.replace(",", " "), ""),
        (PLAIN + "  \n", ""),
        ("sep=;\n" + PLAIN.replace(",", ";"), ""),
        (PLAIN.replace(",", ";").replace(".", ","), "decimal comma"),
        ("Prices, weekly\n\nCreated,2024-02-01\n" + PLAIN, "above the table: 2"),
        ("Prices,,,\n,,,\n" + PLAIN, "above the table: 1"),
        (PLAIN + "Total,,1240.25,60\n", "line 5, 'Total 1240.25 60'"),
        (PLAIN + "\nSource: a, b, c, d, e\nCreated,2024-02-01\n", "below the table: 2"),
        (PLAIN + "\nYearly\n" + HEADER + "2024-12-31,AA,1,1\n", "from line 6, 'Yearly'"),
        (PLAIN.replace("10\n", "10\n" + HEADER), "repeated headers: 1"),
        (PLAIN.replace("10\n", "10\n# checked\n"), "comments: 1"),
        (HEADER + ",,USD,shares\n" + ROWS, "header has 2 rows"),
        (HEADER + "-,-,-,-\n" + ROWS, "header has 2 rows"),
        ("Price,ticker,close,volume\nTicker,X,X,X\ndate,,,\n" + ROWS, "header has 3 rows"),
        (PLAIN.replace("2024-01-", "202401"), "read as dates"),
    ],
)
def test_layouts_give_identical_tables(read_content, content, note):
    table = read_content(content)
    assert table.to_dict("list") == EXPECTED
    assert note in join_notes(table)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,234.50", "-$2", "$-3", "($4.25)", "5-"], [1234.5, -2, -3, -4.25, -5]),
        (["1.234,5 €", "\N{MINUS SIGN}0,5", "2 kr"], [1234.5, -0.5, 2]),
        (["1 234,5", "1\xa0000"], [1234.5, 1000]),
        (["1'234.5", "CHF 7", "12,34,567.5"], [1234.5, 7, 1234567.5]),
        (["0.71%", "-3.94 %", "+1%"], [0.0071, -0.0394, 0.01]),
        (["66.71K", "1.5M", "2B", "7"], [66710, 1.5e6, 2e9, 7]),
        (["1,5E-3", "-2,5e2"], [0.0015, -250]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1.5", "null", "N/A", "#DIV/0!", "-", "", "-inf"], [1.5, *[np.nan] * 5, -np.inf]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_formatted_numbers(read_column, cells, values):
    np.testing.assert_array_equal(read_column(*cells), values)


@pytest.mark.parametrize(
    "cells", [["0005", "0700"], ["1" * 22, "2" * 22], ["3M", "IBM", "GE"], ["1.2.3", "1.2.4000"]]
)
def test_identifiers_stay_text(read_column, cells):
    assert read_column(*cells) == cells


def test_note_names_non_numeric_cell(read_content):
    table = read_content("a,b\n" + "1,2.5\n" * 500 + "1,oops\n1,2\n")
    assert table["b"].iloc[500] == "oops"
    assert "'oops' in row 501" in join_notes(table)


def test_ambiguous_decimal_mark_requires_option(read_content, read_column):
    with pytest.raises(SkerryError, match=r"'1,234' in column 'v'.*set decimal"):
        read_column("1,234", "5")
    with pytest.raises(SkerryError, match="set decimal"):
        read_content("a;b\n1.234;5\n")
    assert read_column("1,234", decimal=".") == [1234]
    assert read_column("1,234", decimal=",") == [1.234]
    assert read_content("a;b\n1.234;0,5\n")["a"].tolist() == [1234]
    assert read_content("a;b\n1.234;0.5\n")["a"].tolist() == [1.234]


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%b %d, %Y", "%A, %d %B %Y", "%m/%d/%y", "%d%b%Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 00:00:00-05:00", "%m/%d/%Y 12:00 AM", "%B %dth, %Y"),
    ],
)
def test_date_formats(read_column, date_format):
    assert read_column(*(day.strftime(date_format) for day in EXPECTED["date"])) == EXPECTED["date"]


def test_times_are_ordered_across_dst_transition(read_column):
    times = read_column("2024-11-03 01:45-04:00", "2024-11-03 01:15-05:00")
    assert times == [pd.Timestamp("2024-11-03 05:45"), pd.Timestamp("2024-11-03 06:15")]


def test_ambiguous_date_order_requires_option(read_column):
    for cells in (["01/02/2024", "01/03/2024"], ["11-01-07", "11-01-14"]):
        with pytest.raises(SkerryError, match="set date_order"):
            read_column(*cells)
    assert read_column("01/02/2024", date_order="dmy") == [pd.Timestamp("2024-02-01")]
    assert read_column("01/02/2024", date_order="mdy") == [pd.Timestamp("2024-01-02")]
    with pytest.raises(SkerryError, match="fit dmy"):
        read_column("13/02/2024", date_order="mdy")


def test_column_names(read_content):
    assert list(read_content(",a,a,a_2\n1,2,3,4\n")) == ["unnamed_1", "a", "a_3", "a_2"]
    assert list(read_content(",TL,USD\nday,ISE,ISE\n1,2,3\n")) == ["day", "TL ISE", "USD ISE"]
    assert list(read_content("land,1990,1991\nA,2.5,3\nB,4,5\n")) == ["land", "1990", "1991"]
    assert list(read_content("date,7203,6758\n2024-01-05,2.5,3\n2024-01-06,4,5\n")) == [
        "date",
        "7203",
        "6758",
    ]
    assert read_content("1.5,2\n3,4\n").to_dict("list") == {"x1": [1.5, 3], "x2": [2, 4]}
    assert read_content("5,9\n3,4\n", header=1).to_dict("list") == {"5": [3], "9": [4]}


@pytest.mark.parametrize("block_size", range(40, 52))
def test_quoted_newlines_with_small_blocks(read_content, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_size)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 0)
    table = read_content("a,b\n" + '1,"x\n2,y"\n' * 30)
    assert table.to_dict("list") == {"a": [1] * 30, "b": ["x\n2,y"] * 30}


def test_short_rows_are_padded_in_order(read_content):
    table = read_content("a,b,c\n1,2,3\n4,5\n6,7,8\n9,1,2\n")
    np.testing.assert_array_equal(table["c"], [3, np.nan, 8, 2])
    assert "from line 3" in join_notes(table)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(read_content, encoding):
    content = "größe,b\n€1.5,2\n".encode(encoding)
    with pytest.raises(SkerryError, match="set encoding"):
        read_content(content)
    assert read_content(content, encoding=encoding).to_dict("list") == {"größe": [1.5], "b": [2]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows"),
        (PLAIN + "2024-01-26,AA,1,234.5,10\n" + ROWS, {}, "line 5 has 5 cells"),
        ("a,b\n1,2,5\n3,4,5\n", {}, "header has 2 cells"),
        (HEADER + ROWS * 60 + '2024-01-26,"AA,1,1\n' + ROWS, {}, "line 182 is never closed"),
        (HEADER + ROWS * 60 + '2024-01-26,AA,1,"1\n' + ROWS, {}, "line 182 is never closed"),
        ((HEADER + ROWS * 900).encode() + b"2024-01-26,\xe9,1,1\n", {}, "set encoding"),
        ("junk", {"name": "t.parquet"}, "cannot read"),
        ("junk", {"name": "t.xlsx"}, "cannot read"),
        ("junk", {"name": "t.csv.gz"}, "cannot read"),
        (PLAIN, {"encoding": "utf-9"}, "unknown encoding"),
        (PLAIN, {"decimals": ","}, "did you mean 'decimal'"),
    ],
    ids=range(12),
)
def test_invalid_input_error_messages(read_content, content, options, message):
    with pytest.raises(SkerryError, match=message):
        read_content(content, **options)


@pytest.mark.parametrize("limit", ["MAX_TEXT_BYTES", "MAX_LINE_LENGTH", "MAX_COLUMNS"])
def test_size_limits(read_content, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(SkerryError, match="the limit is 3 "):
        read_content(PLAIN)


@pytest.mark.parametrize(("separator", "title"), [(",", ""), (";", "Prices\nin euros\n\n"), ("\t", "")])
def test_wide_table_with_quoted_header(read_content, separator, title):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(130, 1500)).round(6)).add_prefix("f")
    table.iloc[:100, 7] = np.nan
    text = table.to_csv(sep=separator, quoting=csv.QUOTE_NONNUMERIC, index=False).replace('""', "")
    assert text[:10_000].count('"') % 2, "the part of the header that is sampled ends inside a name"
    pd.testing.assert_frame_equal(read_content(title + text), table)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quoted", [[], [0], [2999], range(3000)])
def test_quoted_newline_at_block_boundary(read_content, monkeypatch, newline, quoted):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 8192)
    words = [f"a{newline}7,b" if row in quoted else "c" for row in range(3000)]
    rows = [f'{row},"{word}"' if row in quoted else f"{row},{word}" for row, word in enumerate(words)]
    table = read_content(newline.join(['"row","word"', *rows, ""]))
    assert table.to_dict("list") == {"row": list(range(3000)), "word": words}


def test_wide_header_is_detected_below_padded_titles(read_content):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 6000)).round(6)).add_prefix("f")
    titles = f"A remark{',' * 5999}\n" * 40
    pd.testing.assert_frame_equal(read_content(titles + table.to_csv(index=False)), table)


def test_wide_unit_row_is_detected_with_empty_rows(read_content):
    cells = [",1.5" * 2000] * 6
    cells[4] = "," * 2000
    rows = [f"{week},{stock}{cells[i]}\n" for week in range(20) for i, stock in enumerate("ABCDEF")]
    header = "week,ticker" + "".join(f",f{i}" for i in range(2000)) + "\n," + ",USD" * 2000 + "\n"
    table = read_content(header + "".join(rows))
    assert table.shape == (120, 2002)
    assert table["f0"].sum() == 150


def test_arrow_parquet_and_gzip(read_content):
    table = pd.DataFrame(EXPECTED)
    table.to_feather(arrow := io.BytesIO())
    assert read_content(arrow.getvalue(), "t.arrow").to_dict("list") == EXPECTED
    assert (
        read_content(table.set_index(["date", "ticker"]).to_parquet(), "t.parquet").to_dict("list")
        == EXPECTED
    )
    assert read_content(gzip.compress(PLAIN.encode()), "t.csv.gz").to_dict("list") == EXPECTED


def test_sheet_selection_and_cell_types(read_content):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About"])
    sheet = workbook.create_sheet("Prices")
    for row in (
        ["Title"],
        [],
        ["day", "a", "b"],
        [date(2024, 1, 5), 1.234, "0,5"],
        [date(2024, 1, 6), 2, "1,5"],
    ):
        sheet.append(row)
    workbook.save(file := io.BytesIO())
    table = read_content(file.getvalue(), "t.xlsx")
    assert table.iloc[0].tolist() == [pd.Timestamp("2024-01-05"), 1.234, 0.5]
    assert "set sheet" in join_notes(table)
    assert read_content(file.getvalue(), "t.xlsx", sheet=2, header=3).equals(table)
    with pytest.raises(SkerryError, match="no sheet 'x', only 'Sheet', 'Prices'"):
        read_content(file.getvalue(), "t.xlsx", sheet="x")


@pytest.mark.parametrize(
    ("file", "shape", "name", "first_value"),
    [
        ("dow_jones_index.data", (750, 16), "close", 16.42),
        ("data_akbilgic.csv", (536, 10), "USD BASED ISE", 0.038376187),
        ("data_akbilgic.xlsx", (536, 10), "date", pd.Timestamp("2009-01-05")),
        ("gapminder-unfiltered.tsv", (3313, 6), "lifeExp", 28.801),
        ("exports/excel_AAPL.xlsx", (264, 7), "Adj Close", 0.789628),
        ("exports/investing_com_bitcoin.csv", (32, 7), "Vol.", 66710),
        ("exports/ken_french_factors.CSV", (1136, 5), "SMB", -2.3),
        ("exports/nasdaq_nordic_semicolon_FSKRS.csv", (250, 11), "Average price", 12.079),
        ("exports/yahoo_null_NSEI.csv", (3387, 7), "Open", 4494.100098),
        ("exports/yfinance_multirow_AAPL.csv", (1760, 6), "Date", pd.Timestamp("2018-01-02")),
    ],
)
def test_real_files(real_data, file, shape, name, first_value):
    table = read_table(real_data / file)
    assert (table.shape, table[name].iloc[0]) == (shape, first_value)


@pytest.mark.parametrize(
    ("late_line", "expected"),
    [
        ("b,2.5", 2.5),
        ("b, 2.5 ", 2.5),
        ("b,$2.5", 2.5),
        ("b,null", np.nan),
        ("b,", np.nan),
        ("id,v\nb,7", 7.0),
    ],
)
def test_formatted_cell_after_plain_decimals(read_content, late_line, expected):
    table = read_content("id,v\n" + "a,1.25\n" * 300 + late_line + "\nc,3.5\n")
    np.testing.assert_array_equal(table["v"], [1.25] * 300 + [expected, 3.5])
    table.loc[0, "v"] = 0.0  # The result is writable.


def test_missing_value_in_last_float_column_is_data(read_content):
    table = read_content("u,v\n" + "0.5,1.25\n" * 300 + "0.75,\n1.5,2.5\n")
    assert table.shape == (302, 2)
    assert table["v"].isna().sum() == 1
