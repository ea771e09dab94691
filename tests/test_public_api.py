"""Every public name is where the docs say, and has a complete docstring whose examples run."""

import doctest
import inspect
import sys
from importlib import import_module

import pytest
from numpydoc.validate import validate

import gpuclust
from tests.support.processes import run_code

HOMES = {
    "cluster": "AgglomerativeClustering DivisiveClustering KMeans KMedoids MiniBatchKMeans",
    "decomposition": "PCA",
    "ensemble": "AdaBoostClassifier",
    "metrics": "calinski_harabasz_score davies_bouldin_score pairwise_distances silhouette_samples silhouette_score",
    "mixture": "GaussianMixture",
    "model_selection": "KSweep NeighborSweep sweep_k sweep_neighbors",
    "neighbors": "KNeighborsClassifier KNeighborsRegressor NearestNeighbors",
    "preprocessing": "MinMaxScaler StandardScaler",
}
"""Where released names live. A new name need not be listed: it is checked against the module that it reports."""
PUBLIC = {name: member for name in gpuclust.__all__ if not inspect.ismodule(member := getattr(gpuclust, name))}
PUBLIC |= {f"plot.{name}": getattr(gpuclust.plot, name) for name in gpuclust.plot.__all__}


def own_members(kind):
    """Yield the public methods and properties of a class that are not inherited from another library."""
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        if name[0] != "_" and inspect.isroutine(function) and (function.__module__ or "").startswith("gpuclust"):
            yield name, member


MEMBERS = {
    f"{name}.{own}": member
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for own, member in own_members(kind)
}
DOCUMENTED = PUBLIC | MEMBERS


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_docstring_is_valid_numpydoc(name):
    exempt = {"ES01", "SA01", "EX01"} if name in MEMBERS else {"ES01", "SA01"}
    assert [error for error in validate(f"gpuclust.{name}")["errors"] if error[0] not in exempt] == []


@pytest.mark.parametrize("name", [name for name, member in DOCUMENTED.items() if ">>>" in (member.__doc__ or "")])
def test_the_examples_run(name, monkeypatch):
    """An example may use the names of the file that it is in, and must import any other."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    member = DOCUMENTED[name]
    function = inspect.unwrap(member.__init__ if inspect.isclass(member) else getattr(member, "fget", member))
    owner = member if name in PUBLIC else PUBLIC[name.partition(".")[0]]
    scope = function.__globals__ | {owner.__name__: owner}
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(member), scope, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
    assert result.attempted > result.failed == 0


@pytest.mark.parametrize("package", HOMES)
def test_released_names_are_in_their_packages_and_at_the_top_level(package):
    for name in HOMES[package].split():
        assert getattr(import_module(f"gpuclust.{package}"), name) is PUBLIC[name]
        assert PUBLIC[name].__module__ == f"gpuclust.{package}"


@pytest.mark.parametrize("name", PUBLIC)
def test_each_name_reports_a_public_module_that_exports_it(name):
    member = PUBLIC[name]
    module = import_module(member.__module__)
    assert "._" not in module.__name__
    assert member.__name__ in module.__all__
    assert getattr(module, member.__name__) is member


def test_importing_an_estimator_loads_no_optional_library():
    code = """
        import sys
        from gpuclust.cluster import KMeans
        print(sorted({"cupy", "dask", "matplotlib", "numba", "triton"} & sys.modules.keys()))
        """
    assert run_code(code) == "[]\n"
