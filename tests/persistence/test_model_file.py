import json
import pickle
from datetime import date, time, timedelta
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust import KMeans, KNeighborsClassifier, load, save
from gpuclust._persistence.model_file import read_model, write_model
from tests.persistence.editing import pack, unpack
from tests.persistence.models import FOLDER, MODELS, X, Y, answers, fit
from tests.support.commands import PENGUINS, column
from tests.support.estimators import ESTIMATOR_NAMES
from tests.support.processes import run_code

RELEASED = [(path.parent.name, path.stem) for path in sorted(FOLDER.glob("*/*.gpuclust")) if path.stem in MODELS]


def public(model):
    found = {name: value for name, value in vars(model).items() if not name.startswith("_") and name.endswith("_")}
    return {name: value.toarray() if hasattr(value, "toarray") else value for name, value in found.items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip_keeps_every_attribute_and_answer(name, tmp_path):
    model, rows = fit(name), MODELS[name][1]
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(answers(loaded, rows), answers(model, rows))
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_equal(public(loaded), public(model))
    if hasattr(model, "partial_fit"):
        assert_array_equal(answers(loaded.partial_fit(X + 1), X), answers(model.partial_fit(X + 1), X))


@pytest.mark.parametrize(("version", "name"), RELEASED)
def test_released_files_keep_opening_whole(version, name):
    model, expected = load(FOLDER / version / f"{name}.gpuclust"), (FOLDER / version / "answers.json").read_text()
    assert_allclose(answers(model, MODELS[name][1]), json.loads(expected)[name], atol=1e-8)
    assert vars(model).keys() == vars(fit(name)).keys()


@pytest.mark.parametrize("name", [name for version, name in RELEASED if version == "version-1"])
def test_the_migration_keeps_every_public_attribute_and_parameter(name):
    manifest, arrays = unpack(path := FOLDER / "version-1" / f"{name}.gpuclust")
    model = load(path)
    for key, value in manifest["estimator"]["estimator"][1].items():
        if not key.startswith("_"):
            found = getattr(model, key)
            if isinstance(value, dict) and "array" in value:
                assert_array_equal(found, arrays[value["array"]], strict=True)
            elif not isinstance(value, dict | list):
                assert found == value


@pytest.mark.parametrize("name", ["MinMaxScaler", "StandardScaler"])
def test_a_version_1_scaler_continues_where_it_stopped(name):
    model = load(FOLDER / "version-1" / f"{name}.gpuclust").partial_fit(X[:9] + 5)
    assert_allclose(model.transform(X), clone(model).fit(np.r_[X, X[:9] + 5]).transform(X), atol=1e-12)


def test_the_migration_recovers_nanoseconds(tmp_path):
    manifest, arrays = unpack(FOLDER / "version-1" / "mismatch.gpuclust")
    text = json.dumps(manifest).replace(" 00:00:00", " 00:00:00.000000007")
    model, rows = load(pack(tmp_path / "model", json.loads(text), arrays)), MODELS["mismatch"][1]
    assert not model.kneighbors(rows.assign(day=rows.day + pd.Timedelta(7, "ns")), 1)[0].any()


@pytest.mark.parametrize(("name", "answer"), [("segments", "cluster"), ("classes", "predicted")])
def test_the_commands_version_1_files_keep_opening(command, name, answer):
    command("predict", FOLDER / "version-1" / f"{name}.gpuclust", PENGUINS, "--out", "out.csv")
    expected = json.loads((FOLDER / "version-1" / "answers.json").read_text())[name]
    assert column("out.csv", answer)[::7] == expected
    save(load(FOLDER / "version-1" / f"{name}.gpuclust"), "again")
    assert list(map(str, load("again").predict(pd.read_csv(PENGUINS))))[::7] == expected


def test_every_estimator_has_a_file_in_the_current_format():
    assert {name for version, name in RELEASED if version == "version-2"} >= set(ESTIMATOR_NAMES)


@pytest.mark.parametrize("name", MODELS)
def test_a_file_holds_no_private_name_and_a_new_parameter_takes_its_default(name, tmp_path):
    save(model := fit(name), path := tmp_path / "model")
    manifest, arrays = unpack(path)
    assert '"_' not in json.dumps(manifest)
    manifest["parameters"] = {key: value for key, value in manifest["parameters"].items() if key == "covariance_type"}
    expected = type(model)(**manifest["parameters"])
    assert load(pack(path, manifest, arrays)).get_params() == expected.get_params()


def test_the_commands_table_carries_over(tmp_path):
    table = {"steps": [{"fences": (-np.inf, 2.0), "levels": ["a", None]}], "day": date(2020, 1, 2), 3: np.arange(2)}
    write_model(tmp_path / "model", fit("PCA"), table)
    np.testing.assert_equal(read_model(tmp_path / "model")[1], table)


NANOSECONDS = pd.Series(pd.Timestamp("2020-03-29 00:59:59").as_unit("ns") + pd.to_timedelta(np.arange(6), "ns"))
CATEGORIES = {
    "nanoseconds": NANOSECONDS,
    "zoned": NANOSECONDS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "repeated hour": pd.Series(pd.date_range("2020-10-25 00:00", periods=6, freq="h", tz="Europe/Paris")),
    "spans": NANOSECONDS - NANOSECONDS[0],
    "long spans": pd.Series([timedelta(days=10**8, microseconds=at) for at in range(6)], dtype=object),
    "categorical": NANOSECONDS.astype("category"),
    "gap": NANOSECONDS.where(np.arange(6) > 0),
    "dates": pd.Series([date(1, 1, 1 + at) for at in range(6)]),
    "times": pd.Series([time(9, 0, 0, at) for at in range(6)]),
    "periods": pd.Series(pd.period_range("2020-01", periods=6, freq="M")),
    "intervals": pd.Series(pd.cut(np.arange(6), 6)),
    "decimals": pd.Series([Decimal(at) / 10 for at in range(6)]),
    "bytes": pd.Series([bytes([at]) for at in range(6)]),
    "large integers": pd.Series(2**62 + np.arange(6)),
}


@pytest.mark.parametrize("beside", [{}, {"other": "x"}, {"other": 0.5}], ids=["alone", "text", "float"])
@pytest.mark.parametrize("kind", CATEGORIES)
def test_categories_of_every_kind_survive(kind, beside, tmp_path):
    frame = pd.DataFrame({"value": CATEGORIES[kind], **beside})
    save(KNeighborsClassifier(1, metric="hamming").fit(frame, np.arange(6)), tmp_path / "model")
    assert load(tmp_path / "model").predict(frame[::-1]).tolist() == [5, 4, 3, 2, 1, 0]


def test_dates_match_between_libraries_and_time_zones_after_loading(tmp_path):
    frame = pd.DataFrame({"when": CATEGORIES["zoned"], "n": 1})
    save(KNeighborsClassifier(1, metric="hamming").fit(frame, np.arange(6)), tmp_path / "model")
    for rows in (pl.from_pandas(frame), frame.assign(when=frame.when.dt.tz_convert("Asia/Tokyo"))):
        assert load(tmp_path / "model").predict(rows).tolist() == list(range(6))


def test_a_model_from_any_device_loads_for_the_host(backend, tmp_path):
    model = KNeighborsClassifier().fit(backend.put(X), backend.put(Y))
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == backend.get(model.predict(backend.put(X))).tolist()


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    (path := tmp_path / "model").write_text("earlier")
    with pytest.raises(NotFittedError):
        save(KMeans(), path)
    for model in (gpuclust.KNeighborsRegressor(weights=np.exp).fit(X, Y), fit("PCA").set_params(n_components=-1)):
        with pytest.raises(ValueError, match="cannot be saved"):
            save(model, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_a_dask_fit_pickles_and_saves_without_dask_or_its_rows(rng, tmp_path):
    rows = rng.normal(size=(300, 40)) + 9 * (np.arange(300) % 2)[:, None]
    for name in ("KMeans", "MiniBatchKMeans", "KMedoids", "KNeighborsClassifier"):
        model = getattr(gpuclust, name)(2).fit(da.from_array(rows, chunks=100), np.arange(300) % 2)
        size = (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps((model, rows[:4])))
        assert size < rows.nbytes * (1.1 if name == "KNeighborsClassifier" else 0.1)
        save(model, tmp_path / f"{name}.gpuclust")
    code = f"""
        import pathlib, pickle, sys
        sys.modules["dask"] = None
        import gpuclust
        for path in pathlib.Path({str(tmp_path)!r}).glob("*.pickle"):
            model, rows = pickle.loads(path.read_bytes())
            labels = model.predict(rows)
            assert labels[0] == labels[2] != labels[1] == labels[3]
            assert (gpuclust.load(path.with_suffix(".gpuclust")).predict(rows) == labels).all()
            assert (getattr(model, "labels_", labels)[:4] == labels).all()
        print("numba" in sys.modules)
        """
    assert run_code(code) == "False\n"


def test_a_pickle_from_another_version_warns(monkeypatch, recwarn):
    content = pickle.dumps(model := fit("PCA"))
    assert vars(pickle.loads(content)).keys() == vars(model).keys()
    assert not recwarn
    monkeypatch.setattr("gpuclust._base.estimator.__version__", "99")
    with pytest.warns(UserWarning, match=f"pickled by gpuclust {gpuclust.__version__}.*gpuclust.save"):
        pickle.loads(content)


def test_a_loaded_model_can_be_cloned_and_fitted_again(tmp_path):
    save(model := fit("precomputed"), tmp_path / "model")
    assert_array_equal(clone(load(tmp_path / "model")).fit(MODELS["precomputed"][1]).labels_, model.labels_)


def test_reading_models_and_starting_a_command_load_no_compiler():
    code = f"""
        import pathlib, sys, gpuclust._cli.cluster, gpuclust._cli.predict
        from gpuclust._persistence.model_file import read_model
        for path in pathlib.Path({str(FOLDER)!r}).glob("*/*.gpuclust"):
            read_model(path)
        print("numba" in sys.modules)
        """
    assert run_code(code) == "False\n"
