import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust import KMeans, load, save
from tests.support.commands import PENGUINS, column, write
from tests.support.estimators import ESTIMATOR_NAMES
from tests.support.processes import run_code

VERSION_1 = Path(__file__).parents[1] / "models" / "version-1"
X = np.sin(np.arange(120.0).reshape(40, 3) ** 2) + 3 * (np.arange(40) % 2)[:, None]
Y = np.arange(40) % 3
MIXED = pd.DataFrame({"x": X[:, 0], "kind": ["a", "b", None, "c"] * 10, "day": pd.date_range("2020-01-01", periods=40)})
MODELS = {name: (getattr(gpuclust, name)(), X, Y) for name in ESTIMATOR_NAMES} | {
    "gower": (gpuclust.KMedoids(2, metric="gower"), MIXED, None),
    "mismatch": (gpuclust.KNeighborsClassifier(3, metric="mismatch"), MIXED[["kind", "day"]], np.array(list("abc"))[Y]),
    "frame": (
        KMeans(2, metric="cosine", random_state=np.random.default_rng(0)),
        pd.DataFrame(X, columns=[*"abc"]),
        None,
    ),
}


def answers(model, rows):
    if hasattr(model, "cut"):
        return model.cut(3)
    methods = ("predict_proba", "transform", "predict", "kneighbors")
    return np.asarray(next(getattr(model, name) for name in methods if hasattr(model, name))(rows))


@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip_keeps_every_attribute_and_answer(name, tmp_path):
    model, rows, y = MODELS[name]
    save(model.fit(rows, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(answers(loaded, rows), answers(model, rows))
    assert vars(loaded).keys() == vars(model).keys()
    if hasattr(model, "partial_fit"):
        np.testing.assert_array_equal(answers(loaded.partial_fit(X + 1), X), answers(model.partial_fit(X + 1), X))


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_keep_opening(name):
    expected = json.loads((VERSION_1 / "answers.json").read_text())[name]
    np.testing.assert_allclose(answers(load(VERSION_1 / f"{name}.gpuclust"), MODELS[name][1]), expected, atol=1e-8)


@pytest.mark.parametrize(("name", "answer"), [("segments", "cluster"), ("classes", "predicted")])
def test_the_commands_version_1_files_keep_opening(command, name, answer):
    command("predict", VERSION_1 / f"{name}.gpuclust", PENGUINS, "--out", "out.csv")
    assert column("out.csv", answer)[::7] == json.loads((VERSION_1 / "answers.json").read_text())[name]


def test_a_model_from_any_device_loads_for_the_host(backend, tmp_path):
    model = gpuclust.KNeighborsClassifier().fit(backend.put(X), backend.put(Y))
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == backend.get(model.predict(backend.put(X))).tolist()


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    (path := tmp_path / "model").write_text("earlier")
    with pytest.raises(NotFittedError):
        save(KMeans(), path)
    with pytest.raises(ValueError, match="cannot be saved"):
        save(gpuclust.KNeighborsRegressor(weights=np.exp).fit(X, Y), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_damaged_and_newer_files(command):
    whole = (VERSION_1 / "segments.gpuclust").read_bytes()
    for content in (b"", b"text", whole[:-40], whole.replace(b"median", b"mediam")):
        assert "damaged" in command.error("predict", write(content, "model"), PENGUINS, "--out", "out.csv")
    for manifest, message in [
        ({"version": 2}, "Upgrade"),
        ({"version": 1, "estimator": {"estimator": ["load", {}]}}, "damaged"),
    ]:
        with zipfile.ZipFile("model", "w") as archive:
            archive.writestr("manifest.json", json.dumps({"format": "gpuclust"} | manifest))
        assert message in command.error("predict", "model", PENGUINS, "--out", "out.csv")


def test_reading_models_and_starting_a_command_load_no_compiler():
    assert (
        run_code("import sys, gpuclust._cli.cluster, gpuclust._cli.predict; print('numba' in sys.modules)") == "False\n"
    )
