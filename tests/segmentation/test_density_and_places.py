"""These tests find segments by density, with noise as a group of its own, and measure distances on the Earth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import load, segment
from tests.support.commands import column, read

RINGS = np.repeat([0, 1], [400, 200])


@pytest.fixture
def rings(rng):
    angles, radii = np.r_[np.linspace(0, 6.28, 400), np.linspace(0, 6.28, 200)], rng.normal(3 - 2 * RINGS, 0.04)
    return pd.DataFrame({"x": radii * np.cos(angles), "y": radii * np.sin(angles)})


@pytest.fixture
def towns(rng):
    """Make 60 places round the date line in Fiji, 40 in Tonga, and one alone in Samoa."""
    places = rng.normal(np.repeat([[-16.8, 180], [-21.1, 184.8], [-13.8, 188.2]], [60, 40, 1], axis=0), 0.05)
    return pd.DataFrame({"lng": (places[:, 1] + 180) % 360 - 180, "lat": places[:, 0], "sales": rng.random(101)})


@pytest.mark.parametrize("flags", [["hdbscan"], ["dbscan"], ["dbscan", "--eps", "0.2", "--min-samples", "4"]], ids=str)
def test_noise_is_a_labelled_group_of_its_own(command, rings, flags):
    pd.concat([rings, pd.DataFrame({"x": [7, -7, 7], "y": [7, 7, -7]})]).to_csv("in.csv", index=False)
    outputs = ["--out", "out.csv", "--model", "model", "--report", "report.html"]
    found = command.json("cluster", "in.csv", "--method", *flags, *outputs)
    assert column("out.csv", "cluster") == list(map(str, [*RINGS, -1, -1, -1]))
    assert read("out.csv")[-1][-2:] == ["", "1"]
    assert (found["k"], [each["size"] for each in found["segments"]]) == (2, [400, 200, 3])
    assert (len(set(names := load("model").names)), names[-1]) == (3, "Noise")
    assert " Noise</h3>" in Path("report.html").read_text(encoding="utf-8")
    command("predict", "model", "in.csv", "--out", "again.csv")
    assert read("again.csv") == read("out.csv")


@pytest.mark.parametrize(("k", "method"), [(None, "auto"), (2, "auto"), (2, "hdbscan"), (range(2, 5), "hdbscan")])
def test_rings_are_found_and_every_row_is_labelled(rings, k, method, tmp_path):
    found = segment(rings, k, method)
    assert (found.method, found.labels.tolist()) == ("hdbscan", RINGS.tolist())
    assert found.predict({"x": [0, 0.9], "y": [3.1, 0]}).tolist() == [0, 1]
    assert found.traits[0] != found.traits[1]
    found.report(tmp_path / "report.html")


def test_density_options_that_cannot_work_are_refused(command, rings):
    rings.to_csv("in.csv", index=False)
    assert "Every row is noise" in command.error("cluster", "in.csv", "--method", "dbscan", "--eps", "1e-9")
    assert "DBSCAN takes --eps" in command.error("cluster", "in.csv", "--method", "dbscan", "-k", "2")
    assert "are for DBSCAN" in command.error("cluster", "in.csv", "--min-samples", "3")


def test_haversine_takes_degrees_and_kilometres(towns):
    found = segment(towns, method="dbscan", metric="haversine", eps=30)
    assert found.labels.tolist() == [0] * 60 + [1] * 40 + [-1]
    assert found.decisions["sales"] == "describes the segments only"
    a_tenth_of_a_degree_north = found.assign(towns[60:100].mean().to_frame().T + np.array([0, 0.1, 0]))
    assert_allclose(a_tenth_of_a_degree_north["distance"], 11.12, rtol=1e-3)
    assert segment(towns, method="dbscan", metric="haversine", eps=1000).k == 1


@pytest.mark.parametrize("method", ["auto", "kmedoids", "agnes"])
def test_segments_of_places_span_the_date_line(command, towns, method):
    towns[:100].to_csv("in.csv", index=False)
    flags = ["--metric", "haversine", "--method", method, "-k", "2"]
    command("cluster", "in.csv", *flags, "--out", "out.csv", "--model", "model", "--report", "report.html")
    out = pd.read_csv("out.csv")
    assert adjusted_rand_score(np.repeat([0, 1], [60, 40]), out.cluster) == 1
    assert out.distance.max() < 30
    if method == "kmedoids":
        places = np.radians(out[["lat", "lng"]][:60])
        assert_allclose(out.distance[:60], 6371.0088 * haversine_distances(places)[out.distance[:60].argmin()], 1e-6)
    assert load("model").predict(towns[:100]).tolist() == out.cluster.tolist()


def test_places_are_named_in_order_or_refused(towns):
    renamed = towns.set_axis(["a", "b", "c"], axis=1)
    assert segment(renamed, 2, columns=["b", "a"], metric="haversine").labels[:60].tolist() == [0] * 60
    assert segment(renamed[["b", "a"]].to_numpy(), 2, metric="haversine").labels[:60].tolist() == [0] * 60
    with pytest.raises(ValueError, match="Name the two with columns="):
        segment(renamed, 2, metric="haversine")
    for data, columns in ((renamed, ["a", "b"]), (renamed[["a", "b"]].to_numpy(), None)):
        with pytest.raises(ValueError, match="must hold latitudes in degrees"):
            segment(data, 2, columns=columns, metric="haversine")
