"""These tests read files as people save them, and check the role that each column gets."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.planning import Policy, plan
from tests.support.commands import column, read, write

CLEAN = "x,y\n5,0.5\n6,0.7\n5,0.6\n9000,8\n9100,9\n"


def assert_reads_as_clean(command, *args):
    found = command.json("cluster", *args, "-k", "2", "--out", "out.csv")
    assert [list(segment["medians"].values()) for segment in found["segments"]] == [[5, 0.6], [9050, 8.5]]
    assert column("out.csv", "cluster") == ["0", "0", "0", "1", "1"]


FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces and empty rows": CLEAN.replace(",", ", ") + "\n,\n",
    "unnamed by pandas": "0,1" + CLEAN[3:],
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("9000", "9.000").replace("9100", "9.100"),
    "thousands and currency": CLEAN.replace("9000", '"$9,000"').replace("9100", '"$9,100.00"'),
    "title": "Sales report\nby region\n\n" + CLEAN,
    "padded title": "Sales report,\n,\n" + CLEAN,
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "row numbers and a constant": ",x,same,y\n0,5,1,.5\n1,6,1,.7\n2,5,1,.6\n3,9000,1,8\n4,9100,1,9\n",
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank line": CLEAN.replace("6,", "  \n6,"),
    "separator after the rows": "x,y\n" + CLEAN[4:].replace("\n", ",\n"),
    "separator after the header": "x,y," + CLEAN[3:],
    "row names from R": 'x,y\n"a",5,.5\n"b",6,.7\n"c",5,.6\n"d",9000,8\n"e",9100,9\n',
    "totals and a footnote": "who,x,y\na,5,.5\nb,6,.7\nc,5,.6\nd,9000,8\ne,9100,9\nTotal,18116,18.8\n\nSource: us\n",
    "title with a comma": "Sales, March\nwho,x,y\na,5,.5\nb,6,.7\nc,5,.6\nd,9000,8\ne,9100,9\n",
    "units": "x,y\n5 kg,CHF .5\n6 kg,CHF .7\n5 kg,CHF .6\n9000 kg,CHF 8\n9100 kg,CHF 9\n",
    "tabs and dots for thousands": "x\ty\n5\t0,5\n6\t0,7\n5\t0,6\n9.000\t8\n9.100\t9\n",
    "pounds from Excel": CLEAN.replace("\n", "\n£").removesuffix("£").encode("cp1252"),
    "line break in a heading": '"x\nin m"' + CLEAN[1:],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(command, form):
    assert_reads_as_clean(command, write(FORMS[form]))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "Hélène Muñoz"), ("cp1251", "Мария Иванова"), ("cp932", "山田さくらさん"), ("cp1250", "Łukasz")],
)
def test_original_cells_survive_their_encoding(command, encoding, name):
    write("".join(["who,x\n", *(f"{name},{at * at}\n" for at in range(9))]).encode(encoding))
    command("cluster", "in.csv", "-k", "2", "--out", "out.csv", *["--encoding", encoding] * (encoding != "cp1252"))
    assert set(column("out.csv", "who")) == {name}


def test_a_byte_order_mark_is_no_part_of_a_name(command):
    assert_reads_as_clean(command, write(("\ufeff" + CLEAN).encode("utf-16-le")), "--encoding", "utf-16-le")
    assert read("out.csv")[0][0] == "x"


def test_a_model_reads_new_rows_as_it_read_the_first(command):
    write(
        "fee;size;class\n"
        + "".join(f"{9 + 10 * (at % 2)},50;1.{at * 37 % 900 + 100};{'+-'[at % 2]}\n" for at in range(40))
    )
    command("classify", "in.csv", "--target", "class", "--model", "model")
    command("predict", "model", write("fee;size\n19,5;1.500\n9,5;1.500\n", "new.csv"))
    assert (column("new-predicted.csv", "predicted"), command.warnings) == (["-", "+"], "")
    command("cluster", "in.csv", "-k", "2", "--model", "model")
    assert command.json("predict", "model", write("size\n1.500\n", "one.csv"))["unusual"] == 0


def test_workbooks_and_parquet(command):
    frame = pd.read_csv(write(CLEAN))
    frame.to_excel("in.xlsx", index=False, startrow=2, startcol=1)
    assert_reads_as_clean(command, "in.xlsx")
    pl.read_csv("in.csv").write_parquet("in.parquet")
    assert_reads_as_clean(command, "in.parquet")
    with pd.ExcelWriter("two.xlsx") as book:
        (frame + 1).to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="new", index=False)
    assert "--sheet" in command.error("cluster", "two.xlsx")
    assert_reads_as_clean(command, "two.xlsx", "--sheet", "new")


@pytest.mark.parametrize(
    "text", ["x,y\n1.7e308,1\n1.6e308,1\n1.5e308,1\n0,9\n1,9\n", "x\n5e300\n6e300\n5e300\n9e301\n9.1e301\n"]
)
def test_astronomical_numbers(command, text):
    command("cluster", write(text), "-k", "2", "--out", "out.csv")
    assert column("out.csv", "cluster") == ["0", "0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "at least one row"),
        (CLEAN[4:], "--no-header"),
        (CLEAN + "7\n", "row 6, which starts '7', has 1 cell"),
        (CLEAN + '7,"8\n', "cut short or broken"),
        (CLEAN + "7,1.2.3\n", "Column 'y' holds numbers, but row 6 has '1.2.3'"),
        (CLEAN + "inf,1\n", "row 6 has 'inf'"),
        ("pay\n45K\n120K\n0\n80K\n900\n", "'pay' mixes no unit and 'K'"),
        ("x;y\n1,234;1\n2,345;2\n3,456;7\n", "--decimal"),
        (("город,x\n" + "Москва,3\n" * 9).encode("cp1251"), "--encoding"),
        ("1,5;2,5\n3,5;4,5\n", "--no-header"),
        ("x\n1,5\n2,5\n3,25\n", "--sep"),
        ("a,$47.21\nb,$3.10\nc,$5\n", "--no-header"),
        ('a\tb\tc\n1\t"\t2\n3\tx\t4\n5\t"\t6\n7\ty\t8\n', "--no-quotes"),
        (bytes(range(256)) * 9, "not a text file"),
        ("name\na\nb\nc\n", "no columns to work on"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_bad_table_gets_one_line_and_no_output(command, content, message):
    assert message in command.error("cluster", write(content), "-k", "2", "--out", "out.csv")


def test_truncated_and_wrong_binary_files(command):
    np.save("in.npy", np.ones((9, 2)))
    np.savez("in.npz", np.ones((9, 2)))
    pd.read_csv(write(CLEAN)).to_excel("in.xlsx")
    pl.read_csv("in.csv").write_parquet("in.parquet")
    for name in ("in.npy", "in.npz", "in.xlsx", "in.parquet"):
        for content in (Path(name).read_bytes()[:-30], b"", b"text"):
            assert name in command.error("cluster", write(content, name), "-k", "2")
    np.save("in.npy", np.array([[{}]]))
    assert "not a whole .npy file of numbers" in command.error("cluster", "in.npy", "-k", "1")
    assert "absent.csv" in command.error("cluster", "absent.csv")


def test_what_each_column_is(command, rng):
    n, group = 400, np.arange(400) % 2
    columns = {
        "CustomerID": (rng.permutation(9 * n)[:n], "an ID"),
        "n": (np.arange(n), "row numbers"),
        "joined": (pd.date_range("2020-01-01", periods=n).strftime("%d/%m/%Y"), "dates"),
        "remark": ([f"said {at} things" for at in range(n)], "free text"),
        "fax": (np.where(np.arange(n) % 4, np.nan, rng.random(n)), "75% empty"),
        "Region": (rng.integers(1, 4, n), "describes the segments only (3 categories, in no shared pattern)"),
        "complained": (
            (np.arange(n) < 4).astype(int),
            "describes the segments only (2 categories, in no shared pattern)",
        ),
        "spent": (np.exp(rng.normal(4 * group, 0.7)), "log taken"),
        "income": (np.r_[666_666, rng.normal(50 + 40 * group[1:], 5)], "1 extreme pulled in"),
        "sensor": (np.where(np.arange(n) % 10, rng.normal(20, 1, n), -200), "-200 read as missing"),
        "Number of employees": (rng.permutation(9 * n)[:n] + 9 * n * group, "standardised"),
        "phone_calls": (rng.integers(9, size=n) + 20 * group, "standardised"),
        "userid": (10**6 + rng.permutation(9 * n)[:n], "an ID"),
        "": (rng.permutation(9 * n)[:n], "an ID"),
        "dob": (19700101 + 10_000 * rng.integers(30, size=n), "dates"),
        "children": (np.repeat([0, 1, 2], [200, 194, 6]), "standardised"),
    }
    pd.DataFrame({name: values for name, (values, _) in columns.items()}).to_csv("in.csv", index=False)
    decisions = command.json("cluster", "in.csv", "-k", "2", "--out", "out.csv")["columns"]
    assert [name for name, (_, words) in columns.items() if words not in decisions[name or "column 14"]] == []
    assert decisions["children"] == "standardised"
    assert adjusted_rand_score(group, column("out.csv", "cluster")) > 0.95
    assert column("out.csv", "unusual")[0] == "1"
    decisions = command.json("cluster", "in.csv", "-k", "2", "--columns", "n,spent", "--scale", "none")["columns"]
    assert decisions["n"] == decisions["spent"] == "used as it is"


@pytest.fixture
def tables(public_data):
    return public_data / "tables"


@pytest.mark.parametrize("name", ["Wholesale customers data.csv", "wholesale_with_notes.csv"])
def test_wholesale_follows_the_channel(command, tables, name):
    command("cluster", tables / name, "-k", "2", "--ignore", "Channel", "Region", "--out", "out.csv")
    assert adjusted_rand_score(column("out.csv", "Channel"), column("out.csv", "cluster")) >= 0.45


def test_faithful_has_two_groups_and_mall_five(command, tables):
    assert command.json("cluster", tables / "faithful.csv")["k"] == 2
    assert command.json("cluster", tables / "Mall_Customers.csv", "--columns", "4,5")["k"] == 5


@pytest.mark.parametrize("flags", [[], ["-k", "8"]])
def test_the_two_marketing_files_agree(command, tables, flags):
    found = command.json("cluster", tables / "marketing_campaign.csv", *flags, "--out", "a.csv", "--model", "model")
    assert min(segment["size"] for segment in found["segments"]) > 20
    command("predict", "model", tables / "marketing_campaign_semicolon_bom.csv", "--out", "b.csv")
    first, second = (dict(zip(column(out, "ID"), column(out, "cluster"), strict=True)) for out in ("a.csv", "b.csv"))
    assert first == second
    assert len(first) == 2240


def test_the_air_quality_csv_and_workbook_agree(command, tables):
    found = [
        command.json("cluster", tables / f"AirQualityUCI.{kind}", "-k", "3", "--out", kind) for kind in ("csv", "xlsx")
    ]
    assert [len(read(out)) for out in ("csv", "xlsx")] == [9358] * 2
    assert all("-200 read as missing" in each["columns"]["T"] for each in found)
    assert adjusted_rand_score(column("csv", "cluster"), column("xlsx", "cluster")) > 0.97  # The CSV is rounded.


def test_house_votes(command, tables):
    assert "--no-header" in command.error("classify", tables / "house-votes-84.data", "--target", "1")
    found = command.json("classify", tables / "house-votes-84.data", "--no-header", "--target", "1")
    assert (found["rows"], round(found["baseline"], 2), found["accuracy"] > 0.9) == (435, 0.61, True)


@pytest.mark.parametrize(
    ("cells", "classes"), [("1 2 X Y", 4), ("0 1 2 N", 4), ("Y yes 1 no FALSE 0", 2), ("Y yes no maybe", 3), ("+ -", 2)]
)
def test_only_spellings_of_one_class_are_merged(command, cells, classes):
    rows = [f"{at % classes}.{at},{cell}" for at, cell in enumerate(cells.split() * 10)]
    command("classify", write("\n".join(["x,y", *rows])), "--target", "y", "--predict", "in.csv", "--out", "out.csv")
    assert sum(name.startswith("probability ") for name in read("out.csv")[0]) == classes


def test_a_minus_beside_a_plus_is_a_category(command):
    command("classify", write("rh,y\n" + "+,a\n-,b\n,c\n" * 9), "--target", "y", "-k", "1", "--model", "m.gpuclust")
    command("predict", "m.gpuclust", write("rh,other\n-,1\n-,2\n", "new.csv"), "--out", "out.csv")
    assert column("out.csv", "predicted") == ["b", "b"]


@pytest.mark.parametrize(("usual", "rare"), [(0, np.geomspace(0.001, 0.9, 30)), (100, np.geomspace(200, 1e6, 30))])
def test_a_nearly_constant_column_keeps_its_rare_values_apart(usual, rare):
    values = np.r_[np.full(3000, float(usual)), rare]
    preparation, said = plan([Column("x", values)], Policy("standard", True, 1, True), ())
    prepared = preparation.matrix([Column("x", values)])[-31:, 0]
    assert (prepared[0], prepared[-1]) == (0, 1)
    assert (np.diff(prepared) > 0).all()
    assert said["x"].endswith("scaled to 0..1")
