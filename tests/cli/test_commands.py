"""These tests run `cluster`, `predict`, `classify` and `backends`."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust._cli import main
from tests.support import oracles
from tests.support.commands import PENGUINS, column, read, write
from tests.support.processes import run

CLEAN = "x,y\n5,0.5\n6,0.7\n5,0.6\n90,8\n91,9\n"


def test_the_readmes_example_finds_the_species(tmp_path):
    output = run("-m", "gpuclust", "cluster", PENGUINS, "-k", "3", "--out", out := tmp_path / "out.csv")
    assert [row[:-3] for row in read(out)] == read(PENGUINS)
    assert read(out)[0][-3:] == ["cluster", "distance", "unusual"]
    assert adjusted_rand_score(column(out, "species"), column(out, "cluster")) > 0.75
    assert "body_mass_g: 2 missing set to the median, standardised" in output
    assert "year: left out (dates or times)" in output


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--metric", "cosine", "--scale", "standard"],
        ["--method", "gmm"],
        ["--metric", "manhattan"],
        ["--metric", "gower"],
        ["--method", "agnes"],
        ["--method", "diana", "--metric", "chebyshev"],
    ],
    ids=" ".join,
)
def test_a_model_gives_the_rows_that_it_was_fitted_on_the_same_answers(command, flags):
    found = command.json("cluster", PENGUINS, "-k", "2:5", *flags, "--out", "first.csv", "--model", "model")
    sizes = [segment["size"] for segment in found["segments"]]
    assert sizes == sorted(sizes, reverse=True) == np.bincount(list(map(int, column("first.csv", "cluster")))).tolist()
    assert found["k"] == found["sweep"]["best_k"] > 1
    frame = pd.read_csv(PENGUINS, dtype=str, keep_default_na=False)
    frame[frame.columns[::-1]].assign(extra="x").to_csv("new.csv", index=False, sep=";")
    command("predict", "model", "new.csv")
    for name in ("cluster", "distance", "unusual"):
        assert column("new-predicted.csv", name) == column("first.csv", name)
    assert not command.warnings


def test_predict_names_missing_columns_and_warns_of_other_units(command):
    command("cluster", PENGUINS, "-k", "3", "--model", "model")
    frame = pd.read_csv(PENGUINS)
    frame.drop(columns=["bill_depth_mm", "sex"]).to_csv("less.csv", index=False)
    assert "does not have: 'bill_depth_mm'." in command.error("predict", "model", "less.csv")
    frame.assign(body_mass_g=frame.body_mass_g * 100).to_csv("cents.csv", index=False)
    assert command.json("predict", "model", "cents.csv")["unusual"] == 344
    assert "'body_mass_g' is unlike" in command.warnings
    assert "exists already" in command.error("predict", "model", "cents.csv")


def test_noise_has_no_clear_clusters_and_many_groups_are_all_found(command, rng):
    np.save("noise.npy", rng.random((300, 3)))
    assert "No clear clusters" in command("cluster", "noise.npy", "--out", "out.csv")
    assert set(column("out.csv", "cluster")) == {"0"}
    np.save("many.npy", oracles.blobs(rng, 20 * np.indices((4, 5)).reshape(2, -1).T, 25)[0])
    assert command.json("cluster", "many.npy")["k"] == 20


def test_vectors_are_used_as_they_are_and_numbered_by_size(command, rng):
    X, truth = oracles.blobs(rng, [[0, 0], [50, 0]], 30)
    np.save("in.npy", X[10:].astype(">f4"))
    np.savez("in.npz", rows=X[10:], y=truth[10:])
    assert "--array" in command.error("cluster", "in.npz")
    for source in (["in.npy"], ["in.npz", "--array", "rows"]):
        command("cluster", *source, "-k", "2", "--out", "out.csv")
        assert column("out.csv", "cluster") == [str(1 - label) for label in truth[10:]]
    assert command.json("classify", "in.npz", "--array", "rows", "--target", "y")["accuracy"] == 1


def test_cosine_clusters_the_rows_own_directions(command):
    write("2020,2021\n1,2\n10,20\n100,200\n2,1\n200,100\n")
    command("cluster", "in.csv", "-k", "2", "--metric", "cosine", "--header", "--out", "out.csv")
    assert column("out.csv", "cluster") == ["0", "0", "0", "1", "1"]


@pytest.mark.parametrize(
    "flags", [["--ignore", "sex,island"], ["--ignore", "sex", "2"], ["--ignore", "Sex", "--ignore", "island"]]
)
def test_ways_to_name_columns_before_the_file(command, flags):
    decisions = command.json("cluster", *flags, PENGUINS, "-k", "2")["columns"]
    assert [name for name, what in decisions.items() if "ignored" in what] == ["island", "sex"]


@pytest.mark.parametrize("flags", [[], ["-k", "3", "--metric", "manhattan"], ["--method", "adaboost"]], ids=" ".join)
def test_classify_predicts_and_saves(command, flags):
    frame = pd.read_csv(PENGUINS)
    frame[::2].to_csv("old.csv", index=False)
    frame[1::2].drop(columns="species").to_csv("new.csv", index=False)
    found = command.json("classify", "old.csv", "--target", "species", *flags, "--predict", "new.csv", "--model", "m")
    assert found["accuracy"] == np.trace(found["confusion"]) / 172 > 0.9
    assert found["baseline"] == 76 / 172
    answers = pd.read_csv("new-predicted.csv")
    assert (answers.predicted.to_numpy() == frame.species[1::2]).mean() > 0.85
    np.testing.assert_allclose(answers.filter(like="probability").sum(axis=1), 1, rtol=1e-6)
    command("predict", "m", "new.csv", "--out", "again.csv")
    assert read("again.csv") == read("new-predicted.csv")


@pytest.mark.parametrize("method", ["knn", "adaboost"])
def test_a_rare_class_is_reported_plainly_and_its_probability_is_calibrated(command, rng, method):
    for name in ("old.csv", "new.csv"):
        chances = 1 / (1 + np.exp(3.5 - 2 * (x := rng.normal(size=3000))))
        pd.DataFrame({"x": x, "left": np.where(rng.random(3000) < chances, "yes", "no")}).to_csv(name, index=False)
    found = command.json("classify", "old.csv", "--target", "left", "--method", method, "--predict", "new.csv")
    (kept, false_alarms), (missed, caught) = found["confusion"]
    assert found["recall"] == [kept / (kept + false_alarms), caught / (caught + missed)]
    assert found["precision"] == [kept / (kept + missed), caught / (caught + false_alarms)]
    assert found["balanced_accuracy"] == np.mean(found["recall"]) < 0.75 < 0.9 < found["accuracy"]
    answers = pd.read_csv("new-predicted.csv").assign(chance=chances)
    bands = answers.groupby(pd.cut(answers["probability yes"], [0, 0.03, 0.3, 1]))[["probability yes", "chance"]].mean()
    np.testing.assert_allclose(bands["probability yes"], bands["chance"], atol=0.012, rtol=0.2)
    assert f"{found['recall'][1]:.1%}" in command("classify", "old.csv", "--target", "left", "--method", method)


def test_the_terminal_gives_names_outcomes_and_how_sure_the_split_is(command, monkeypatch):
    found = command.json("cluster", PENGUINS, "--outcome", "body_mass_g")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    output = command("cluster", PENGUINS, "--outcome", "body_mass_g")
    for each in found["segments"]:
        assert f"{each['name']}. {each['size']} rows" in output
        assert f"mean body_mass_g {each['outcomes']['mean body_mass_g']:,.0f}" in output
    stabilities = [found["stability"], *(each["stability"] for each in found["alternatives"])]
    assert ["stability", *(f"{each:.2f}" for each in stabilities)] in map(str.split, output.splitlines())
    assert re.findall(r"Step (\d) of 4", command.warnings) == list("1234")


def test_duplicate_rows_do_not_inflate_the_accuracy(command, rng):
    noise = pd.DataFrame({"a": rng.random(200), "b": rng.random(200), "class": rng.choice(["p", "q"], 200)})
    pd.concat([noise] * 4).to_csv("in.csv", index=False)
    assert command.json("classify", "in.csv", "--target", "class", "-k", "1")["accuracy"] < 0.62
    assert "not amounts" in command.error("classify", "in.csv", "--target", "a")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-k", "6"], "between 1 and the number of rows, 5"),
        (["--ignore", "z"], "no column 'z'"),
        (["--method", "gmm", "--metric", "gower"], "does not take"),
        (["--report", "in.csv"], "is an input"),
        (["--report", "link.csv"], "is an input"),
        (["--report", "out.csv"], "two outputs"),
        (["--model", "absent/model"], "does not exist"),
    ],
)
def test_a_bad_option_leaves_every_file_as_it_was(command, flags, message):
    os.link(write(CLEAN), "link.csv")
    assert message in command.error("cluster", "in.csv", "--out", write("earlier", "out.csv"), *flags)


def test_text_stays_text(command):
    write('=1+1,\x1b[2Jx,cluster,"a""; DROP TABLE cells; --"\n@SUM(A1),-1,a,1\n-cmd,-2e3,b,7\n"a,b",+3,c,5\n')
    assert "\x1b" not in command("cluster", "in.csv", "-k", "2", "--out", "out.csv")
    header, *rows = read("out.csv")
    assert header[:5] == ["'=1+1", "\x1b[2Jx", "cluster", 'a"; DROP TABLE cells; --', "cluster_new"]
    assert [row[:2] for row in rows] == [["'@SUM(A1)", "-1"], ["'-cmd", "-2e3"], ["a,b", "+3"]]


def test_a_missing_extra_names_itself(tmp_path):
    code = "import sys; sys.modules['polars'] = None; sys.stderr = sys.stdout; from gpuclust._cli import main; "
    assert 'pip install "gpuclust[cli]"' in run("-c", code + f"main(['cluster', {str(PENGUINS)!r}])")


def test_backends_says_what_works_and_how_to_get_the_rest(capsys, monkeypatch):
    monkeypatch.setattr("gpuclust._cli.backends.cupy_problem", lambda: "The remedy.")
    assert main(["backends"]) == 0
    numpy, cupy = capsys.readouterr().out.splitlines()
    assert numpy.startswith("numpy: works")
    assert cupy == "cupy: not available. The remedy."
