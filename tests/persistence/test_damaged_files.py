"""Whatever is done to a model file, `load` raises a ValueError or gives a model that is safe to use."""

import contextlib
import io
import json
import os
import tracemalloc
import warnings

import numpy as np
import pytest

from gpuclust import load
from tests.persistence.editing import pack, unpack
from tests.persistence.models import FOLDER, MODELS, answers, fit
from tests.support.commands import PENGUINS, write

FILES = [f"{path.parent.name}/{path.stem}" for path in sorted(FOLDER.glob("*/*.gpuclust")) if path.stem in MODELS]
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2.5,
    10**9,
    10**30,
    "",
    "x",
    "precomputed",
    "gower",
    [],
    [1],
    [[0, 1]],
    {"float": "nan"},
]
VALUES += [{"float": "inf"}, {"array": 0}, {"array": 99}, {"tuple": []}, {"dict": []}, {"objects": [[0, 10**9], []]}]
ARRAY_EDITS = [
    lambda array: array[1:],
    lambda array: array[:0],
    lambda array: array[..., None],
    lambda array: array[..., :1],
    lambda array: array.T,
    lambda array: array[::-1],
    lambda array: np.concatenate([array, array]),
    lambda array: np.zeros_like(array),
    *(
        lambda array, dtype=dtype: np.ones(array.shape, dtype)
        for dtype in ("i1", "u8", "f2", "c16", "U2", "?", "M8[s]")
    ),
    *(lambda array, value=value: with_first(array, value) for value in (-1, 10**9, np.nan, np.inf, 1e300)),
]


def with_first(array, value):
    array = array.copy()
    with contextlib.suppress(ValueError, OverflowError), np.errstate(over="ignore"):
        array.flat[0] = value
    return array


def places(node):
    """Yield each container in a manifest with each of its keys. Of a long list, only the first few count."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 4)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("file", FILES)
def test_random_edits(file, tmp_path):
    rng, (original, arrays) = np.random.default_rng(0), unpack(FOLDER / f"{file}.gpuclust")
    n_edits, n_refused = 2 * int(os.environ.get("GPUCLUST_TEST_EXAMPLES", 25)), 0
    for turn in range(n_edits):
        manifest, edited = json.loads(json.dumps(original)), dict(arrays)
        if turn % 2:
            number = rng.integers(len(arrays))
            edited[number] = ARRAY_EDITS[rng.integers(len(ARRAY_EDITS))](arrays[number])
        else:
            choices = list(places(manifest))
            node, key = choices[rng.integers(len(choices))]
            node[key] = VALUES[rng.integers(len(VALUES))]
            if not turn % 10:
                del node[key]
        try:
            model = load(pack(tmp_path / "model", manifest, edited))
        except ValueError:
            n_refused += 1
            continue
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            answers(model, MODELS[file.partition("/")[2]][1])
    assert n_refused > n_edits / 3


@pytest.mark.parametrize("file", [file for file in FILES if file.startswith("version-2")])
def test_every_array_is_checked_for_shape_and_type(file, tmp_path):
    manifest, arrays = unpack(FOLDER / f"{file}.gpuclust")
    for number in [
        value["array"] for value in manifest["fields"].values() if "array" in (value if type(value) is dict else ())
    ]:
        array = arrays[number]
        for edited in (array[:0], array[..., None], np.ones(array.shape, "c16"), np.ones(array.shape, "V8")):
            with pytest.raises(ValueError, match="damaged"):
                load(pack(tmp_path / "model", manifest, arrays | {number: edited}))


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        *(("AgglomerativeClustering", "linkage_", value) for value in (1e9, -1, 40, 0.5, np.nan)),
        ("AgglomerativeClustering", "labels_", 2),
        ("KMeans", "labels_", -1),
        ("KMeans", "cluster_centers_", np.inf),
        ("KMedoids", "medoid_indices_", 40),
        ("precomputed", "medoid_rows", -1),
        ("KNeighborsClassifier", "class_codes", 3),
        ("KNeighborsClassifier", "training_rows", np.nan),
        ("mismatch", "training_rows", 99),
        ("AdaBoostClassifier", "stump_features", 3),
        ("AdaBoostClassifier", "stump_classes_above", 3),
        ("GaussianMixture", "weights_", 2),
        ("GaussianMixture", "precisions_cholesky_", 0),
        ("StandardScaler", "scale_", 0),
    ],
)
def test_a_value_out_of_range(name, field, value, tmp_path):
    manifest, arrays = unpack(FOLDER / "version-2" / f"{name}.gpuclust")
    arrays[manifest["fields"][field]["array"]].flat[0] = value
    with pytest.raises(ValueError, match="damaged"):
        load(pack(tmp_path / "model", manifest, arrays))


@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("starts", 0, 1),
        ("starts", 3, 10**6),
        ("starts", -1, 2),
        ("columns", 0, -1),
        ("columns", -1, 3),
        ("values", 0, np.nan),
    ],
)
def test_sparse_rows_out_of_range(array, place, value, tmp_path):
    manifest, arrays = unpack(FOLDER / "version-2" / "sparse.gpuclust")
    arrays[dict(manifest["fields"]["training_rows"]["dict"])[array]["array"]][place] = value
    with pytest.raises(ValueError, match="damaged"):
        load(pack(tmp_path / "model", manifest, arrays))


def test_cosine_centres_count_only_by_their_direction(backend):
    model, rows = fit("frame"), backend.put(MODELS["KMeans"][1])
    del model.feature_names_in_
    expected = backend.get(model.predict(rows))
    model.cluster_centers_ *= [[1e300], [3]]
    assert backend.get(model.predict(rows)).tolist() == expected.tolist()


def test_a_bad_tree_in_a_version_1_file(tmp_path):
    manifest, arrays = unpack(FOLDER / "version-1" / "AgglomerativeClustering.gpuclust")
    with pytest.raises(ValueError, match="linkage_ is not a tree"):
        load(pack(tmp_path / "model", manifest, arrays | {0: with_first(arrays[0], 1e9)}))


@pytest.mark.parametrize("edit", [*ARRAY_EDITS[:4], *ARRAY_EDITS[-5:], np.zeros_like])
def test_cutting_a_tree_that_was_edited_by_hand(edit):
    model = fit("AgglomerativeClustering")
    model.linkage_ = edit(model.linkage_)
    with pytest.raises(ValueError, match="linkage_"):
        model.cut(3)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("KMeans", {"metric": "gower"}),
        ("KMeans", {"n_clusters": "many"}),
        ("KMeans", {"colour": 1}),
        ("MiniBatchKMeans", {"batch_size": 0}),
        ("GaussianMixture", {"covariance_type": "diag"}),
        ("NearestNeighbors", {"n_neighbors": -1}),
        ("NearestNeighbors", {"metric_params": [1]}),
        ("MinMaxScaler", {"feature_range": 1}),
        ("PCA", {"whiten": [1, 2]}),
    ],
)
def test_a_bad_parameter(name, parameters, tmp_path):
    manifest, arrays = unpack(FOLDER / "version-2" / f"{name}.gpuclust")
    manifest["parameters"] |= parameters
    with pytest.raises(ValueError, match="damaged"):
        load(pack(tmp_path / "model", manifest, arrays))


@pytest.mark.parametrize("version", ["version-1", "version-2"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("<f8", (10**8, 3)), ("<f8", (0, 10**12)), ("<U0", (10**9,)), ("|O", (1,))]
)
def test_a_header_that_claims_more_than_the_file_holds(version, dtype, shape, tmp_path):
    manifest, arrays = unpack(FOLDER / version / "PCA.gpuclust")
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    path = pack(tmp_path / "model", manifest, arrays | {0: header.getvalue()})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"0\.npy"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_one_array_cannot_be_read_many_times(tmp_path):
    manifest, arrays = unpack(FOLDER / "version-2" / "PCA.gpuclust")
    manifest["parameters"]["tol"] = [{"array": 99}] * 1000
    with pytest.raises(ValueError, match="larger than the file"):
        load(pack(tmp_path / "model", manifest, arrays | {99: np.zeros(10**4)}))


def test_the_command_reports_damaged_and_newer_files(command):
    whole = (FOLDER / "version-1" / "segments.gpuclust").read_bytes()
    for content in (b"", b"text", whole[:-40], whole.replace(b"median", b"mediam")):
        assert "damaged" in command.error("predict", write(content, "model"), PENGUINS, "--out", "out.csv")
    for manifest, message in [
        ({"version": 3}, "Upgrade"),
        ({"version": 1, "estimator": {"estimator": ["load", {}]}}, "damaged"),
    ]:
        pack("model", {"format": "gpuclust"} | manifest, {})
        assert message in command.error("predict", "model", PENGUINS, "--out", "out.csv")
