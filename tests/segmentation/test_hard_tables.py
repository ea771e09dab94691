"""A guess never changes or discards a real value: the file settles each reading, or one line names a flag that does."""

import csv
import io
import time
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from gpuclust._cli.arguments import parse_arguments
from gpuclust._cli.inputs import open_file, prepare
from gpuclust._persistence.model_file import read_model, write_model
from tests.support.commands import PENGUINS, column, read, write

TABLES = Path(__file__).parent / "tables"
HALVES = np.repeat([0, 1], 60)
SCORES = [f"{at * 37 % 101 / 7:.2f}" for at in range(1, 241)]


def load(path, *flags):
    args = parse_arguments(["cluster", str(path), *flags])
    return prepare(open_file(args), args)


def table_of(path, *flags):
    args = parse_arguments(["cluster", str(path), *flags])
    return open_file(args)


def columns_of(path, *flags):
    return {each.name: each for each in load(path, *flags).columns}


def write_columns(kind="csv", **columns):
    """Write these columns beside one of ordinary scores."""
    n_rows = len(next(iter(columns.values())))
    frame = pd.DataFrame({name: list(map(str, cells)) for name, cells in columns.items()} | {"score": SCORES[:n_rows]})
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[kind](f"in.{kind}", index=False)
    return f"in.{kind}"


@pytest.fixture(params=["csv", "xlsx", "parquet"])
def kind(request, command):
    return request.param


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("penguins.csv", (344, 8)),
        ("Mall_Customers.csv", (200, 5)),
        ("Wholesale customers data.csv", (440, 9)),
        ("wholesale_with_notes.csv", (440, 8)),
        ("winequality-red.csv", (1599, 12)),
        ("marketing_campaign.csv", (2240, 29)),
        ("marketing_campaign_semicolon_bom.csv", (2240, 29)),
        ("AirQualityUCI.csv", (9357, 15)),
        ("AirQualityUCI.xlsx", (9357, 15)),
        ("faithful.csv", (272, 3)),
        ("USArrests.csv", (50, 5)),
        ("house-votes-84.data", (435, 17)),
        ("wa_churn.csv", (7043, 20)),
        ("attrition.csv", (1470, 31)),
        ("us_airports.csv", (3376, 7)),
    ],
)
def test_every_public_table_is_read_without_flags(public_data, name, shape):
    rows = load(public_data / "tables" / name, *["--no-header"] * name.endswith(".data"))
    if name == "wholesale_with_notes.csv":
        assert rows.decisions.pop("column 12").startswith("left out")  # The notes stay in the output.
    assert (len(rows.matrix), len(rows.decisions)) == shape


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize("above", ["", '# made by R, "v4"; today\n# a\tb\n#\n', "Sales, March\n\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_dialects_read_as_the_comma_form(command, separator, above, quoting):
    rows = [["full name", "x", "y"], *([f'a, "b"; c|{at}', at / 4, at * at] for at in range(9))]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    table = table_of(write(above + text.getvalue()))
    assert [table.names, *table.rows(range(9))] == [list(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    ("name", "flags", "shape"),
    [
        ("quoted_semicolon.csv", [], (5, 2)),
        ("aligned.txt", ["--no-header"], (40, 3)),
        ("trailing_comma.csv", [], (40, 3)),
    ],
)
def test_dialect_files(name, flags, shape):
    rows = load(TABLES / name, *flags)
    assert rows.matrix.shape == shape
    assert rows.used[0].values[0] == (1.5 if shape == (5, 2) else 21.13)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# x y\n1.5 2\n3 4\n5 7\n", ["x", "y"]),
        ("#x,y\n1.5,2\n3,4\n5,7\n", ["#x", "y"]),
        ("# note\n# of visits,y\n1.5,2\n3,4\n5,7\n", ["# of visits", "y"]),
        ("town name   mean x   y\nNew York   1.5   2\nRome   3    4\nSan Jose   5   7\n", ["town name", "mean x", "y"]),
        ("   x      y\n 1,5      2\n 3,0      4\n 5,0      7\n", ["x", "y"]),
    ],
)
def test_aligned_and_commented_headers(command, text, names):
    rows = load(write(text))
    assert (rows.table.names, [each.values.tolist() for each in rows.used]) == (names, [[1.5, 3, 5], [2, 4, 7]])


@pytest.mark.slow
def test_wide_tables_and_long_cells(command, rng):
    pd.DataFrame(X := rng.random((64, 7000)).round(3)).add_prefix("g").to_csv("in.csv", index=False)
    assert_array_equal(load("in.csv", "--scale", "none").matrix, X)
    essay = "some, words; and\n" * 180_000
    command("cluster", write_columns(note=["a", essay, "b", "c"]), "-k", "2", "--out", "out.csv")
    assert column("out.csv", "note")[1] == essay


def test_a_table_past_the_limit_is_refused_quickly(command):
    write("a," * 2_000_000 + "\n1\n")
    start = time.perf_counter()
    assert "past the limits" in command.error("cluster", "in.csv")
    assert time.perf_counter() - start < 5


RANKED = ["Tea", "Cola", "Milk", "Beer", "Wine", "Juice"]


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("three_headers_numbers.csv", ["Q1", "Q2", "Q3"]),
        ("three_headers_words.csv", ["Q1", "Q2", "Q3"]),
        ("spanned_header.csv", ["id", "Rank these", *(f"Rank these ({n})" for n in range(2, 7)), "age"]),
        ("spanned_two_headers.csv", ["id", *(f"Rank these {each}" for each in RANKED), "age Response"]),
    ],
)
def test_survey_headers(command, name, names, as_workbook):
    pd.DataFrame(read(TABLES / name)).to_excel("in.xlsx", header=False, index=False)
    table = table_of("in.xlsx" if as_workbook else TABLES / name)
    assert (table.names, table.rows(range(len(table.cells[0])))) == (names, read(TABLES / name)[-60:])


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("who,a,b,c\n,kg,m,s\n", ["who", "a", "b", "c"]),
        ("Report,Sales\nRows,9\n\nwho,a,b,c\n", ["who", "a", "b", "c"]),
        ("who,2019,2020,2021\n", ["who", "2019", "2020", "2021"]),
        ("who,a,b,c\n:---,---:,:---:,---\n", ["who", "a", "b", "c"]),
        ("who,a,b,c\n,-,-,-\n", ["who", "a", "b", "c"]),
        ("who,a,b,c\nYour name,1. How quick?,2 - How polite?,Age (years)\n", ["who", "a", "b", "c"]),
        ("Report,Sales,,\nwho,a,b,c\n", ["who", "a", "b", "c"]),
        (",Shop,,Web\nwho,n,sum,n\n", ["who", "Shop n", "Shop sum", "Web n"]),
        (",a,a,b\n,min,max,min\nwho,,,\n", ["who", "a min", "a max", "b min"]),
    ],
)
def test_other_header_layouts(command, header, names):
    table = table_of(write(header + "".join(f"p{at},{at},{at * at},{at}.5\n" for at in range(9))))
    assert (table.names, len(table.cells[0])) == (names, 9)


def test_numbers_under_a_spanning_heading_are_asked_about(command):
    write("who,Sales,,\n,1,2,3\n" + "".join(f"p{at},{at}.1,{at * at},{at}.5\n" for at in range(9)))
    assert "--header-rows 2" in command.error("cluster", "in.csv")
    assert table_of("in.csv", "--header-rows", "2").names == ["who", "Sales 1", "Sales 2", "Sales 3"]
    assert len(load("in.csv", "--header-rows", "1").matrix) == 10


@pytest.mark.parametrize("first", ["Al,teal,,", "Al,red,None,None", "Al,teal,$-,$-", ",teal,,"])
def test_an_odd_first_row_of_data_is_kept(command, first):
    write(f"who,colour,x,y\n{first}\n" + "".join(f"p{at},{'rb'[at % 2]},{at}.5,{at % 7}.1\n" for at in range(30)))
    assert len(load("in.csv").matrix) == 31


@pytest.mark.parametrize(("who", "prefix"), [("Al", "p"), ("unknown", "")])
def test_a_first_row_of_words_that_may_be_data_is_asked_about(command, who, prefix):
    write(f"who,x,y\n{who},unknown,unknown\n" + "".join(f"{prefix}{at},{at}.5,{at % 7}.1\n" for at in range(30)))
    assert "--header-rows 2 or 1" in command.error("cluster", "in.csv")
    assert len(load("in.csv", "--na", "unknown").matrix) == 31


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("n,a,b\n" + "".join(f"p{at},{at},{2 * at}\n" for at in range(9)) + "合計,36,72\n", 9),
        ("n,a,b\n" + "".join(f"p{at},{at},{2 * at}\n" for at in range(9)) + "Average,4,8\n", 9),
        ("n,a,b\n" + "".join(f"p{at},{at},{2 * at}\n" for at in range(9)) + "p9,4,8\n", 10),
        ("a,b\n1,1\n1,2\n2,3\n4,6\n", 4),
    ],
    ids=["totals", "means", "middling", "chance"],
)
def test_a_row_of_totals_is_known_by_its_sums(command, text, n_rows):
    assert len(table_of(write(text)).cells[0]) == n_rows


def test_a_sheet_of_notes_is_no_second_table(command):
    with pd.ExcelWriter("in.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported by us", "Do not edit"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"x": [1.5, 2, 9]}).to_excel(book, sheet_name="data", index=False)
    assert table_of("in.xlsx").names == ["x"]


@pytest.mark.parametrize(
    ("name", "classes"),
    [("region_na.csv", ["APAC", "EMEA", "LATAM", "NA"]), ("genotypes.csv", ["AA", "Aa", "aa", "AB"])],
)
def test_four_classes_stay_four(command, name, classes):
    found = command.json("classify", TABLES / name, "--target", "label", "--model", "model")
    assert (found["classes"], found["rows"]) == (classes, 120)
    command("cluster", TABLES / name, "-k", "4", "--columns", "label", "--model", "model", "--out", "first.csv")
    command("predict", "model", write(f"label\n{classes[-1]}\n{classes[1]}\n"), "--out", "new.csv")
    segment_of = dict(zip(column("first.csv", "label"), column("first.csv", "cluster"), strict=True))
    assert len(set(segment_of.values())) == 4
    assert column("new.csv", "cluster") == [segment_of[classes[-1]], segment_of[classes[1]]]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["DE", "FR", "NA"] * 9, ["DE", "FR", "NA"]),
        (["K", "Cl", "Na"] * 9, ["Cl", "K", "Na"]),
        (["M", "F", "NA"] * 9, ["F", "M"]),
        (["MALE", "FEMALE", "NA"] * 9, ["FEMALE", "MALE"]),
        (["YES", "NO", "NA"] * 9, ["NO", "YES"]),
        (["red", "blue"] * 20 + ["Red", "RED ", "Blue"], ["blue", "red"]),
        (["1 time a week", "2 times a month"] * 9, ["1 time a week", "2 times a month"]),
        (["1 year", "2 years", "6 months"] * 9, ["1 year", "2 years", "6 months"]),
        (["0", "1", "2", "3+"] * 9, ["3+", "0", "1", "2"]),
        (["1", "2", "1;2"] * 9, ["1;2", "1", "2"]),
        (["10 - Sales", "20 - Legal", "30 - Stores"] * 9, ["10 - Sales", "20 - Legal", "30 - Stores"]),
        (["1 - Low", "2", "3 - High", "9 - Unsure"] * 9, ["1 - Low", "3 - High", "9 - Unsure", "2"]),
        (["Leeds (12)", "York (7)"] * 9, ["Leeds (12)", "York (7)"]),
        (["+", "++", "-", "--"] * 9, ["+", "++", "-", "--"]),
        (["✓", "-"] * 9, ["-", "✓"]),
        (["X", "x", "", "", ""] * 9, ["(blank)", "X", "x"]),
        (["12A", "3B", "7C"] * 9, ["12A", "3B", "7C"]),
        (["BB"] * 60 + ["Bb"] * 20 + ["bb"] * 2, ["BB", "Bb", "bb"]),
        (["café", unicodedata.normalize("NFD", "café"), "café", "tea"] * 9, ["café", "tea"]),
    ],
)
def test_what_counts_as_one_category(kind, cells, levels):
    assert columns_of(write_columns(kind, x=cells))["x"].levels == levels


@pytest.mark.parametrize("name", ["accounting_dash.csv", "accounting_dollar_dash.csv"])
def test_the_accounting_dash_is_zero(command, name):
    found = command.json("cluster", TABLES / name, "-k", "2", "--model", "model")
    assert [(each["size"], each["medians"]["web spend"] == 0) for each in found["segments"]] == [
        (60, False),
        (40, True),
    ]
    assert command.json("predict", "model", write("shop spend,web spend\n1500,-\n"))["counts"] == {"1": 1}


def test_brackets_are_a_minus():
    assert columns_of(TABLES / "bracketed_currency.csv")["profit"].values[[0, 2, -1]].tolist() == [
        34.59,
        -342.06,
        1238.32,
    ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["£1,200.50", "£\u2013", "(£3.00)", "£(4.00)", "-£5"], [1200.5, 0, -3, -4, -5]),
        (["1.200,50 €", "- €", "3,00- €", "\u22124,00 €"], [1200.5, 0, -3, -4]),
        (["1,200.50", "\u2014", "3.00", "4.00"], [1200.5, 0, 3, 4]),
        (["1 200,50 zł", "- zł", "3,00 zł", "4,00 zł"], [1200.5, 0, 3, 4]),
        (["HK$1,200.50", "(HK$3.00)", "HK$4"], [1200.5, -3, 4]),
        (["CHF 1'200.50", "CHF 3", "CHF -4"], [1200.5, 3, -4]),
        (["Rs.1,20,000", "Rs.500", "Rs.4"], [120000, 500, 4]),
        (["₩1,200,000", "₩500", "₩4"], [1200000, 500, 4]),
        (["CHF 12.\u2013", "CHF 1'200.--", "CHF 3.50"], [12, 1200, 3.5]),
        (["kr 12,-", "kr 1.200,-", "kr 3,-"], [12, 1200, 3]),
        (["Strongly disagree (1)", "3", "2", "Agree (4)"], [1, 3, 2, 4]),
        (["5", "..", "<NA>", "7", "3", "4"], [5, np.nan, np.nan, 7, 3, 4]),
        (["1 day", "2 days", "5 days"], [1, 2, 5]),
        (["1 (poor)", "2", "3 = fair", "5: Très bien"], [1, 2, 3, 5]),
        (["0:59:30", "1:02:10", "26:00:00"], [3570, 3730, 93600]),
        (["0 days 00:01:00", "1 days 00:00:05", "0 days 00:00:07"], [60, 86405, 7]),
        (["49\xa0174,9", "3,25", "1\u202f000"], [49174.9, 3.25, 1000]),
        (["3:45", "12:01", "0:07"], [225, 721, 7]),
        (["0", "-", "7", "3"], [0, np.nan, 7, 3]),
        (["172", "-", "181", "165", "190", "158"], [172, np.nan, 181, 165, 190, 158]),
        (["1.5", "NA", "", "n/a", "7", "3", "4", "9"], [1.5, np.nan, np.nan, np.nan, 7, 3, 4, 9]),
    ],
    ids=lambda value: str(value[0]),
)
def test_ways_to_write_numbers(kind, cells, values):
    assert_array_equal(columns_of(write_columns(kind, x=cells))["x"].values, values)


def test_many_bare_dashes_are_asked_about(command):
    assert "--blank zero" in command.error("cluster", write_columns(x=["-", "5", "-", "8", "9"]))
    assert_array_equal(columns_of("in.csv", "--blank", "zero")["x"].values, [0, 5, 0, 8, 9])
    assert_array_equal(columns_of("in.csv", "--blank", "missing")["x"].values, [np.nan, 5, np.nan, 8, 9])


def test_a_blank_tick_box_is_not_ticked(command):
    command("cluster", TABLES / "tick_boxes.csv", "-k", "2", "--out", "out.csv", "--model", "model")
    assert adjusted_rand_score(HALVES, column("out.csv", "cluster")) > 0.8
    command("predict", "model", TABLES / "tick_boxes.csv", "--out", "again.csv")
    assert read("again.csv") == read("out.csv")


@pytest.mark.parametrize("tick", ["1", "x", "TRUE", "✓"])
def test_other_ticks(kind, tick):
    assert columns_of(write_columns(kind, x=[tick, "", ""] * 9))["x"].values.tolist() == [1, 0, 0] * 9


def test_a_pivot_tables_blanks_are_asked_about(command):
    assert "--blank zero" in command.error("cluster", TABLES / "pivot_blanks.csv")
    command(
        "cluster", TABLES / "pivot_blanks.csv", "-k", "2", "--blank", "zero", "--out", "out.csv", "--model", "model"
    )
    assert adjusted_rand_score(HALVES, column("out.csv", "cluster")) == 1
    command("predict", "model", TABLES / "pivot_blanks.csv", "--out", "again.csv")
    assert read("again.csv") == read("out.csv")
    assert "60 missing" in load(TABLES / "pivot_blanks.csv", "--blank", "missing").decisions["wine"]


def test_ordinary_blanks_need_no_flag(command, rng):
    X = np.where(rng.random((200, 4)) < 0.25, np.nan, rng.normal(50, 5, (200, 4)))
    decisions = load(
        write_columns(**{f"x{at}": np.where(x > 0, x.astype(str), "") for at, x in enumerate(X.T)})
    ).decisions
    assert all("missing set to the median" in decisions[f"x{at}"] for at in range(4))


def test_a_top_price_is_a_segment(command):
    found = command.json("cluster", TABLES / "price_999.csv", "-k", "2", "--columns", "price")
    assert [(each["size"], each["medians"]["price"]) for each in found["segments"]][1] == (30, 999)


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([9, 19, 29, 39, 49, 99], None),
        ([9, 19, 29, 999], None),
        ([0, 1200, 5000, 15024, 41310, 99999], None),
        ([-1, 0, 1, 2, 3, 4, 5], None),
        ([-9, -7, -3, 0, 1, 2, 3, 4], None),
        ([1, 2, 3, 4, -99], -99),
        ([11.5, 12, 30, 41, 55, -999.9], -999.9),
    ],
)
def test_only_a_sure_code_is_missing(command, cells, code):
    expected = [np.nan if cell == code else cell for cell in cells * 9]
    assert_array_equal(columns_of(write_columns(x=cells * 9))["x"].values, expected)


@pytest.mark.parametrize("cells", [[21, 34, 45, 58, 70, 999], [10, 20, 35, 60, 80, -100]])
def test_a_doubtful_code_is_asked_about(command, cells):
    assert "--no-codes" in command.error("cluster", write_columns(x=cells * 9))
    assert columns_of("in.csv", "--no-codes")["x"].values[5] == cells[5]
    assert np.isnan(columns_of("in.csv", "--codes")["x"].values[5])


@pytest.mark.parametrize(
    "cells",
    [
        ["$15", "¥14", "$3"],
        ["15 EUR", "14 SEK", "3 EUR"],
        ["52%", "0.53", "0.2"],
        ["5.5 kg", "11 lb"],
        ["1,4", "2", "2,3"],
    ],
    ids=lambda cells: cells[0],
)
def test_two_scales_are_refused_by_name(command, kind, cells):
    assert "olumn 'x'" in command.error("cluster", path := write_columns(kind, x=cells * 9))
    assert columns_of(path, "--categorical", "x")["x"].levels == sorted(cells, key=lambda c: (c.isdigit(), c))
    assert list(load(path, "--ignore", "x").decisions.values()) == ["left out (ignored)", "standardised"]


@pytest.mark.parametrize("form", ["{}'{}", "{}' {}\"", "1{} 1{}"])
def test_two_numbers_in_a_cell_are_not_one(command, form):
    cells = [form.format(5 + at % 2, at % 10) for at in range(40)]
    assert len(columns_of(write_columns(x=cells))["x"].levels) == 10
    assert "--categorical" in command.error("cluster", write_columns(x=cells[:10]))


def test_lists_of_choices_are_not_decimals(command):
    assert "list of choices" in command.error("cluster", TABLES / "multi_select.csv")
    assert len(columns_of(TABLES / "multi_select.csv", "--categorical", "Q4")["Q4"].levels) == 20
    assert [each.values[0] for each in load(TABLES / "multi_select.csv", "--decimal", ",").used] == [20.23, 4.6]


def test_currencies_in_a_workbooks_formats_count(command):
    (book := openpyxl.Workbook()).active.append(["fee"])
    for row, amount in enumerate([15, 14, 3, 8], start=2):
        book.active.cell(row, 1, amount).number_format = "[$€-407]#,##0"
    book.save("in.xlsx")
    assert columns_of("in.xlsx")["fee"].values.tolist() == [15, 14, 3, 8]
    for row in (3, 4, 5):
        book.active.cell(row, 1).number_format = '"¥"#,##0'
    book.save("in.xlsx")
    assert "¥ (not €)" in command.error("cluster", "in.xlsx")


@pytest.mark.parametrize(("first", "later"), [("${}", "¥{}"), ("{}%", "0.{}")])
def test_a_model_refuses_another_unit(command, first, later):
    command("cluster", write_columns(x=amounts_as(first)), "-k", "2", "--model", "model")
    assert "Column 'x' has" in command.error("predict", "model", write_columns(x=amounts_as(later)))


def amounts_as(form):
    return [form.format(number) for number in (15, 52, 53, 70)]


def test_labelled_ends_are_numbers():
    assert set(columns_of(TABLES / "labelled_ends.csv")["liking"].values) == set(range(1, 8))


def test_ids_are_not_clustered_on():
    assert [each.name for each in load(TABLES / "ids.csv").used] == ["score"]


def test_counts_and_durations_are_numbers():
    found = columns_of(TABLES / "dropped.csv")
    assert found.pop("Outlet").levels == ["Market 1", "Market 2", "Market 3"]
    assert [each.values[0] for each in found.values()] == [3, 9, 23, 23 * 60 + 39, 49.36]


def test_values_outweigh_names(kind, rng):
    used = {
        "response_time": rng.integers(11_000, 60_000, 200),
        "price": rng.normal(4e5, 6e4, 200).round(),
        "revenue": rng.lognormal(17.5, 0.3, 200).round(),
        "amount paid": rng.integers(5000, size=200),
        "lipid": rng.integers(5000, size=200),
        "Calls by phone": rng.poisson(4, 200),
        "visits per store": rng.integers(1, 6, 200),
    }
    ids = {
        "Kundennummer": rng.integers(10**5, 10**6, 200),
        "顧客": rng.integers(7 * 10**8, 8 * 10**8, 200),
        "factura": 536_000 + np.arange(200) // 3,
        "card": 4 * 10**15 + rng.integers(10**9, size=200),
        "tel": [f"+49 171 {number}" for number in rng.integers(10**6, 10**7, 200)],
        "sku": [f"INV{number}" for number in range(200)],
    }
    assert [each.name for each in load(write_columns(kind, **used, **ids)).used] == [*used, "score"]


def test_numbers_that_may_be_ids_are_asked_about(command, rng):
    assert "--numeric" in command.error("cluster", write_columns(socio=rng.integers(10**5, 10**6, 200)))
    assert [len(load("in.csv", flag, "socio").used) for flag in ("--ignore", "--numeric")] == [1, 2]


def test_evenly_spread_amounts_are_not_ids(command, rng):
    used = {
        "Gehalt": rng.integers(100_000, 250_000, 200),
        "sale price": rng.integers(10**5, 10**6, 200),
        "revenue": rng.integers(10**8, 1.4 * 10**8, 200),
        "prix": [f"{number} €" for number in rng.integers(10**5, 10**6, 200)],
    }
    ids = {"member": rng.integers(400_000, 500_000, 200), "cust": 100_001 + 7 * np.arange(200)}
    assert [each.name for each in load(write_columns(**used, **ids)).used] == [*used, "score"]


def test_the_index_that_pandas_writes_to_parquet_is_left_out(command, rng):
    pd.DataFrame({"x": rng.random(60)}, index=rng.permutation(900)[:60]).to_parquet("in.parquet")
    assert [each.name for each in load("in.parquet").used] == ["x"]


def test_a_row_that_names_the_tick_boxes_is_part_of_the_header(command):
    answers = "".join(f"p{at},{'Car' * (at % 2)},{'Bike' * (at % 3 == 0)},{at * at}\n" for at in range(30))
    table = table_of(write("who,Owns,,Age\n,Car,Bike,Response\n" + answers))
    assert (table.names, len(table.cells[0])) == (["who", "Owns Car", "Owns Bike", "Age Response"], 30)


def test_a_first_row_of_years_above_years_is_asked_about(command):
    write("".join(f"{1990 + at},{1994 + at}\n" for at in range(20)))
    assert "--no-header" in command.error("cluster", "in.csv")


def test_a_cell_that_starts_with_a_quotation_keeps_it(command):
    table = table_of(write('a,b\n"x" y,1\n"x,""y"" z",2\n"x" ,3\n4,"4" nails\n'))
    assert table.rows(range(4)) == [['"x" y', "1"], ['x,"y" z', "2"], ["x ", "3"], ["4", '"4" nails']]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_symbols_in_unicode_are_not_read_as_another_encoding(command, encoding):
    text = "x,score\n" + "".join(f"{'✓' * (at % 2)},{SCORES[at]}\n" for at in range(200))
    assert columns_of(write(text.encode(encoding)))["x"].levels == ["(blank)", "✓"]


def test_two_decimal_marks_are_named_as_the_cause(command):
    assert "decimal mark" in command.error("cluster", write_columns(x=["1.5", "2.25", "3,75", "4.5"]))


def test_a_doubtful_code_in_two_columns_is_still_asked_about(command):
    cells = [10, 20, 35, 60, 80, -100] * 9
    assert "--no-codes" in command.error("cluster", write_columns(x=cells, y=cells[::-1]))


def test_mostly_blank_amounts_are_asked_about_beside_a_column_with_zeros(command, rng):
    bought = {name: np.where(rng.random(90) < 0.3, rng.integers(1, 30, 90).astype(str), "") for name in "abc"}
    assert "--blank zero" in command.error("cluster", write_columns(**bought, kids=[0, 1, 2] * 30))


def test_numbers_near_the_largest_float_give_no_warning(command):
    command("classify", write_columns(x=np.linspace(-1.7, 1.7, 40) * 1e308, y=["a", "b"] * 20), "--target", "y")
    assert command.warnings == ""
    command("cluster", "in.csv", "-k", "2")
    assert command.warnings == ""


def test_a_mixture_finds_long_parallel_groups(command):
    assert command.json("cluster", TABLES / "parallel_groups.csv", "--method", "gmm", "--out", "out.csv")["k"] == 2
    assert adjusted_rand_score(np.repeat([0, 1], 300), column("out.csv", "cluster")) > 0.99


def test_a_table_of_distances_is_not_taken_for_coordinates(command):
    frame = pd.read_csv(TABLES / "distance_table.csv", index_col=0)
    frame.to_parquet("in.parquet")
    frame.where(np.tri(30, k=-1, dtype=bool)).to_excel("in.xlsx")
    for path in (TABLES / "distance_table.csv", "in.parquet", "in.xlsx"):
        assert "--coordinates" in command.error("cluster", path)
    assert load(TABLES / "distance_table.csv", "--coordinates").matrix.shape == (30, 30)


def test_parquet_types_keep_their_values(command):
    waits = pl.Series([5, 100_000, 61]) * 1000
    pl.DataFrame({"x": [1.234, 2.345, None], "wait": waits.cast(pl.Duration("ms"))}).write_parquet("in.parquet")
    assert_array_equal([each.values for each in load("in.parquet").used], [[1.234, 2.345, np.nan], [5, 100_000, 61]])


def parts_of(holder):
    """Yield each value of a model's table with its container. Of a long container, only the ends are opened."""
    keys = list(holder) if isinstance(holder, dict) else list(range(len(holder)))
    for key in keys:
        yield holder, key
        is_nested = isinstance(holder[key], dict) or key in ("steps", "segments", "measures", "calibration")
        if is_nested and (isinstance(key, str) or key in (0, keys[-1])):
            yield from parts_of(holder[key])


@pytest.mark.parametrize(
    "name",
    [
        "segments",
        "classes",
        pytest.param("cluster --outcome sex -k 3", marks=pytest.mark.slow),
        "classify --target sex",
    ],
)
def test_any_damage_to_a_models_table_is_named(command, name):
    if " " in name:
        command(*name.split(), PENGUINS, "--model", path := "model")
    else:
        path = TABLES.parents[1] / "models" / "version-1" / f"{name}.gpuclust"
    estimator, table = read_model(path)
    for holder, key in list(parts_of(table)):
        whole = holder[key]
        damages = [[[1]], {"a": 1}, np.array([[7]])] + [float("nan")] * (" " not in name)  # A profile may hold NaN.
        damages += [whole[:1]] if key in ("steps", "classes", "levels", "fences", "usual", "centers", "limits") else []
        for damage in damages + ([whole + 1, whole - 1, whole[:1]] if key == "numbers" else []):
            holder[key] = damage
            write_model("model", estimator, table)
            assert "is damaged" in command.error("predict", "model", PENGUINS, "--out", "out.csv"), key
        holder[key] = whole
