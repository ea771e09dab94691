import csv

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust._cli import main
from tests import oracles
from tests.processes import ROOT, run

PENGUINS = ROOT / "docs" / "penguins.csv"
CLEAN = "x,y\n5,0.5\n6,0.7\n5,0.6\n90,8\n91,9\n"


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def cluster(tmp_path):
    def call(content, *flags, name="in.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["cluster", str(tmp_path / name), "-k", "2", "--out", str(tmp_path / "out.csv"), *flags])

    return call


def test_the_readmes_example_finds_the_species(tmp_path):
    output = run("-m", "gpuclust", "cluster", PENGUINS, "-k", "3", "--ignore", "year", "--out", tmp_path / "out.csv")
    rows = read(tmp_path / "out.csv")
    assert [row[:-1] for row in rows] == read(PENGUINS)
    assert adjusted_rand_score([row[0] for row in rows[1:]], [row[-1] for row in rows[1:]]) > 0.75
    assert "'body_mass_g': standardised, 2 missing set to the median" in output
    assert "'species': left out (text)" in output


def test_npy_vectors_are_used_as_they_are_and_numbered_by_size(tmp_path, rng):
    X, truth = oracles.blobs(rng, [[0, 0], [50, 0]], 30)
    np.save(tmp_path / "in.npy", X[10:].astype(">f4"))
    assert main(["cluster", str(tmp_path / "in.npy"), "-k", "2", "--out", str(tmp_path / "out.csv")]) == 0
    assert read(tmp_path / "out.csv") == [["cluster"], *([str(1 - label)] for label in truth[10:])]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ", ") + "\n,\n",
        "0,1" + CLEAN[3:],
        ",x,same,none\n0,5,1,\n1,6,1,\n2,5,1,\n3,90,1,\n4,91,1,\n",
        "x,y\n1.7e308,1\n1.6e308,1\n,1\n0,9\n1,9\n",
        "x\n5e300\n6e300\n5e300\n9e301\n9.1e301\n",
    ],
)
def test_forms_of_one_table(cluster, tmp_path, content):
    assert cluster(content) == 0
    assert [row[-1] for row in read(tmp_path / "out.csv")] == ["cluster", "0", "0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "needs a header"),
        (CLEAN[4:], [], "Add a header"),
        ("5.1,3.5,a\n4.9,3.0,a\n7.0,3.2,b\n", [], "the number 5.1"),
        ("weight, kg;height\n1,5;20\n2,5;21\n80,1;190\n", [], "not separated by commas"),
        (CLEAN.replace(",", ";"), [], "not separated by commas"),
        (CLEAN + "7\n", [], "Line 7"),
        (CLEAN + '"7,8\n', [], "comma-separated"),
        (CLEAN + "7,1.2.3\n", [], "Column 'y' holds numbers, but line 7 has '1.2.3'"),
        (CLEAN + "inf,1\n", [], "line 7 has 'inf'"),
        (CLEAN.encode("utf-16"), [], "UTF-8"),
        ("a\nb\nc\n", [], "nothing to cluster"),
        (CLEAN, ["-k", "6"], "between 1 and the number of rows, 5"),
        (CLEAN, ["--ignore", "z"], "no column 'z'"),
    ],
)
def test_a_bad_table_gets_one_line_and_no_output(cluster, tmp_path, capsys, content, flags, message):
    assert cluster(content, *flags) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), [path.name for path in tmp_path.iterdir()]) == ("", 1, ["in.csv"])
    assert message in err


def test_cosine_clusters_the_rows_own_directions(cluster, tmp_path):
    assert cluster("2020,2021\n1,2\n10,20\n100,200\n2,1\n200,100\n", "--metric", "cosine", "--header") == 0
    assert [row[-1] for row in read(tmp_path / "out.csv")[1:]] == ["0", "0", "0", "1", "1"]


def test_bad_npy_files(cluster, tmp_path, capsys):
    np.save(tmp_path / "whole.npy", np.ones((9, 2)))
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    broken_header = b"\x93NUMPY\x01\x00\x10\x00{'descr': ('<f8\n "
    for content in (
        b"",
        b"text",
        broken_header,
        (tmp_path / "whole.npy").read_bytes()[:-5],
        (tmp_path / "objects.npy").read_bytes(),
    ):
        assert cluster(content, name="in.npy") == 1
        assert "not a whole .npy file of numbers" in capsys.readouterr().err
    assert main(["cluster", str(tmp_path / "absent.npy"), "-k", "2"]) == 1


def test_the_input_is_never_overwritten(cluster, tmp_path):
    assert cluster(CLEAN, name="out.csv") == 1
    assert (tmp_path / "out.csv").read_text() == CLEAN


def test_text_stays_text(cluster, tmp_path, capsys):
    assert cluster('=1+1,\x1b[2Jx,cluster\n@SUM(A1),-1,a\n-cmd,-2e3,b\n"a,b",+3,c\n') == 0
    rows = [row[:3] for row in read(tmp_path / "out.csv")]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-cmd", "a,b"]
    assert [row[1] for row in rows[1:]] == ["-1", "-2e3", "+3"]
    assert read(tmp_path / "out.csv")[0][2:] == ["cluster", "cluster_new"]
    assert "\x1b" not in capsys.readouterr().out


def test_backends_says_what_works_and_how_to_get_the_rest(capsys, monkeypatch):
    monkeypatch.setattr("gpuclust._cli.backends.cupy_problem", lambda: "The remedy.")
    assert main(["backends"]) == 0
    numpy, cupy = capsys.readouterr().out.splitlines()
    assert numpy.startswith("numpy: works")
    assert cupy == "cupy: not available. The remedy."
