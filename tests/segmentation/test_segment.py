"""These tests take frames to segments with `segment`, and check how the segments are described."""

import pickle
import re
import warnings
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import segment
from tests.support import oracles
from tests.support.commands import PENGUINS, column, write
from tests.support.processes import run_code

TABLES = Path(__file__).parent / "tables"
THIRDS = np.repeat([0, 1, 2], 60)


@pytest.fixture
def customers(rng):
    """Make three groups of 90, 60 and 30 rows, which differ in age and spending and leave at different rates."""
    group = np.repeat([0, 1, 2], [90, 60, 30])
    columns = {
        "age": rng.normal(np.array([25, 45, 65])[group], 2),
        "spent": rng.normal(np.array([9, 3, 6])[group], 0.3),
    }
    return pd.DataFrame(columns | {"left": np.where(np.arange(180) % np.array([2, 4, 10])[group], "No", "Yes")})


def test_five_lines_take_the_churn_table_to_a_report(public_data, tmp_path):
    frame = pd.read_csv(public_data / "tables" / "wa_churn.csv")
    found = gpuclust.segment(frame, outcome="churn")
    found.report(tmp_path / "churn.html")
    rates = (frame.churn == "Yes").groupby(found.labels).mean()
    assert_allclose(found.profile()["churn rate"], rates)
    assert 2 < found.k < 9
    assert rates.max() > 3 * rates.min()
    opening = (tmp_path / "churn.html").read_text(encoding="utf-8").partition("<h2>")[0]
    assert re.findall(r"<b>(\d+%)</b><small>churn rate", opening) == [f"{rate:.0%}" for rate in rates]
    assert sum("clustered on by" in what or "standardised" in what for what in found.decisions.values()) >= 15
    for traits in found.traits:
        assert sum("No internet service (" in each or "internet_service is No (" in each for each in traits) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 9])
def test_segments_of_every_public_table_are_told_apart(public_data, k):
    for path in sorted((public_data / "tables").iterdir()):
        if path.suffix == ".xlsx" or "bom" in path.name:  # Each repeats another table.
            continue
        found = segment(path, k, "kmeans" if k else "auto", header=False if path.suffix == ".data" else None)
        assert len(set(found.names)) == len(set(map(frozenset, found.traits))) == found.k, path
        assert all(found.traits), path
        for traits in found.traits:
            assert not re.search(r"[( ](\S+) against \1 ", " ".join(traits)), path


def test_every_kind_of_table_gives_the_commands_results(command):
    command("cluster", PENGUINS, "-k", "3", "--out", "out.csv")
    expected, frame = list(map(int, column("out.csv", "cluster"))), pd.read_csv(PENGUINS)
    polars = pl.read_csv(PENGUINS, null_values="NA")
    arrow_backed = pd.read_csv(PENGUINS, dtype_backend="pyarrow")
    tables = [PENGUINS, str(PENGUINS), frame, frame.convert_dtypes(), frame.astype(object), arrow_backed, polars]
    for table in [*tables, polars.lazy(), polars.to_arrow(), polars.to_dict(as_series=False), polars.to_dicts()]:
        found = segment(table, 3)
        assert found.labels.tolist() == found.predict(table).tolist() == expected
    assert_allclose(found.assign(frame)["distance"], list(map(float, column("out.csv", "distance"))), rtol=1e-6)
    assert isinstance(segment(polars, 3).profile(), pl.DataFrame)


def test_frames_and_parquet_need_no_pyarrow(tmp_path):
    code = f"""
        import sys
        sys.modules["pyarrow"] = None
        import gpuclust, pandas, polars
        frame = polars.read_csv({str(PENGUINS)!r}, null_values="NA")
        frame.write_parquet(path := {str(tmp_path / "in.parquet")!r})
        tables = frame, pandas.read_csv({str(PENGUINS)!r}).astype({{"sex": "category"}}), path
        found = [gpuclust.segment(table, 3, "kmeans") for table in tables]
        print(len({{tuple(each.labels) for each in found}}), [len(each.profile()) for each in found])
        """
    assert run_code(code) == "1 [3, 3, 3]\n"


def test_the_package_imports_without_the_cli_extra():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["polars", "jinja2", "charset_normalizer", "openpyxl"]))
        from gpuclust import *
        print(segment([[0], [1], [9]], 2).labels.tolist())
        try:
            segment({"x": [0, 1, 9]}, 2)
        except ImportError as error:
            print(error)
        """
    assert run_code(code) == '[0, 0, 1]\nThis needs polars. Run: pip install "gpuclust[cli]"\n'


def test_an_array_is_used_as_it_is(rng):
    X, truth = oracles.blobs(rng, [[0, 0], [50, 0]], 30)
    found = segment(X[10:], 2)
    assert (found.labels.tolist(), found.names) == ((1 - truth[10:]).tolist(), ["High x0", "Low x0"])
    assert found.predict([[49, 0], [1, 1]]).tolist() == [0, 1]


def test_a_frame_is_never_modified_and_later_changes_do_not_reach_the_result(customers, tmp_path):
    customers.loc[::9, "age"], customers.loc[::7, "spent"] = np.nan, -999
    before = customers.copy(deep=True)
    found = segment(customers, 3, outcome="left", blank="zero")
    found.predict(customers)
    found.report(tmp_path / "first.html")
    pd.testing.assert_frame_equal(customers, before)
    customers.iloc[:, :2] = 7.0
    found.report(tmp_path / "second.html")
    assert (tmp_path / "first.html").read_bytes() == (tmp_path / "second.html").read_bytes()


def test_a_frames_types_are_believed(rng):
    n = 200
    frame = pd.DataFrame(
        {
            "score": rng.random(n),
            "size": pd.Categorical(rng.choice([10, 20, 50], n)),
            "floor": rng.choice(["1", "2", "7"], n),
            "zone": rng.choice(["NA", "north", "?"], n),
            "amount": [f"{value:.3f}" for value in rng.random(n)],
            "member": rng.random(n) < 0.5,
            "price": [Decimal(int(value)) / 7 for value in rng.integers(999, size=n)],
            "wait": pd.to_timedelta(rng.random(n), "h"),
            "seen": pd.date_range("2020-01-01", periods=n, tz="Europe/Paris"),
        }
    )
    decisions = segment(frame, 2, "kmeans").decisions
    assert [name for name, what in decisions.items() if "3 categories" in what] == ["size", "floor", "zone"]
    assert [name for name, what in decisions.items() if what == "standardised"] == ["score", "price", "wait"]
    assert (decisions["amount"], decisions["seen"]) == (
        "left out (numbers stored as text)",
        "left out (dates or times)",
    )
    assert segment(frame, 2, "kmeans", numeric="amount").decisions["amount"] == "standardised"


def test_a_doubt_that_stops_a_file_is_a_warning_for_a_frame(command):
    frame = pd.DataFrame({"x": [21, 34, 45, 58, 70, 999] * 9})
    with pytest.warns(UserWarning, match="Pass codes=True if it stands for a missing value, or codes=False"):
        assert segment(frame, 2).profile()["median x"].tolist() == [45, 999]
    frame.to_csv("in.csv", index=False)
    with pytest.raises(ValueError, match="Pass codes=True"):
        segment("in.csv", 2)
    with pytest.raises(ValueError, match=r"Pass header=False if it is, header=True if .* or skip=N"):
        segment(write("1.5,2\n3,4\n5,7\n"), 2)


GOOD = {"x": [1.5, 2, 8, 9]}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame(), {}, "empty: it has no columns"),
        (pd.DataFrame(GOOD)[:0], {}, "empty: it has no rows"),
        (pl.DataFrame(GOOD)[:0], {}, "empty: it has no rows"),
        (np.empty((0, 3)), {}, "must hold rows of real numbers"),
        (pd.DataFrame([[1, 2], [3, 5]], columns=["a", "a"]), {}, "more than one column named 'a'"),
        (pd.DataFrame([[1, 2], [3, 5]], columns=[1, "1"]), {}, "more than one column named '1'"),
        (pa.table([[1, 2], [3, 5]], names=["a", "a"]), {}, "more than one column named 'a'"),
        (pd.DataFrame(GOOD | {"tags": [[1], [2], [], [3]]}), {}, "'tags' has nested cells"),
        (pd.DataFrame(GOOD | {"tags": [(1,), "a", None, "b"]}), {}, "'tags' has nested cells"),
        (pl.DataFrame(GOOD | {"tags": [{"a": 1}] * 4}), {}, "'tags' has nested cells"),
        (pd.DataFrame({"x": [1, np.inf, 3]}), {}, "'x' is infinite in row 2"),
        ({"x": 1}, {}, "must be a column"),
        (GOOD | {"y": [1]}, {}, "must have one length"),
        (GOOD, {"outcome": "churn"}, "no column 'churn' for outcome"),
        (GOOD, {"columns": ["x", "y"]}, "no column 'y' for columns"),
        (GOOD, {"columns": "x", "outcome": "x"}, "'x' is an outcome"),
        (GOOD | {"y": [None] * 4}, {"outcome": "y"}, "outcome 'y' has no values"),
        (GOOD, {"k": 5}, "between 1 and the number of rows, 4"),
        (GOOD, {"k": "2"}, "k must be a number"),
        (GOOD, {"method": "gmm", "metric": "gower"}, "method='gmm' does not take metric='gower'"),
        (GOOD, {"eps": 1}, "is for method='dbscan'"),
        (np.ones((4, 2)), {"outcome": "x0"}, "Vectors are used as they are"),
    ],
)
def test_bad_input_gets_a_clear_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        segment(data, **options)


def test_nested_cells_can_be_ignored_and_a_missing_column_is_named():
    found = segment(pd.DataFrame(GOOD | {"tags": [[1], [2], [], [3]]}), 2, ignore="tags")
    with pytest.raises(ValueError, match="does not have: 'x'"):
        found.predict(pd.DataFrame({"y": [1]}))


def test_a_survey_gives_its_three_groups_beside_an_unrelated_age():
    assert adjusted_rand_score(THIRDS, segment(TABLES / "survey_with_age.csv").labels) == 1


def test_many_groups_of_categories_are_all_found(rng):
    group = np.arange(1500) % 15
    answers = np.where(rng.random((5, 1500)) < 0.9, group, rng.integers(15, size=(5, 1500)))
    found = segment({f"q{at}": [f"answer {each}!" for each in own] for at, own in enumerate(answers)})
    assert adjusted_rand_score(group, found.labels) > 0.95


def test_penguins_agree_with_their_ignored_species():
    frame = pd.read_csv(PENGUINS)
    assert adjusted_rand_score(frame.species, segment(frame, 3, ignore="species").labels) >= 0.75


def test_columns_that_repeat_one_fact_count_once(rng):
    frame = pd.read_csv(TABLES / "survey_with_age.csv").assign(flag=rng.choice(["on", "off"], 180))
    copies = {f"age {at}": 12 * frame.age + at for at in range(9)} | {f"flag {at}": frame.flag + "!" for at in range(9)}
    first, second = (gpuclust.TablePreparer().fit_transform(each) for each in (frame, frame.assign(**copies)))
    assert_allclose(gpuclust.pairwise_distances(second), gpuclust.pairwise_distances(first), atol=1e-6)
    decisions = segment(frame.assign(**copies), 3).decisions
    assert decisions["flag 3"] == "describes the segments only (2 categories, repeating flag)"
    assert decisions["age 3"] == "standardised, counted once with age and others"


def test_a_level_that_recurs_in_many_columns_makes_no_pattern(rng):
    has_internet = rng.random(2000) < 0.7
    extras = {f"extra {at}": np.where(has_internet, rng.choice(["yes", "no"], 2000), "no internet") for at in range(7)}
    preparer = gpuclust.TablePreparer().fit(extras | {"x": rng.random(2000)})
    assert preparer.get_feature_names_out().tolist() == ["x"]


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d %b %Y", "%d.%m.%Y"])
def test_dates_are_days_before_the_latest(command, form):
    days = [date(2024, 3, 31) - timedelta(n) for n in (0, 2, 4, 300, 310, 320, 330)]
    table = {"last order": [day.strftime(form) for day in days] if form else days}
    found = segment(table, 2, numeric="last order")
    assert found.profile()["median last order"].tolist() == [315, 2]
    assert found.names == ["High days since last order", "Low days since last order"]
    assert found.decisions["last order"].startswith("days before 2024-03-31")
    gpuclust.save(found, "model")
    later = [date(2023, 5, 4), date(2024, 4, 5)]
    assert gpuclust.load("model").predict(
        {"last order": [d.strftime(form) if form else d for d in later]}
    ).tolist() == [0, 1]


def test_dates_whose_order_is_unclear_are_refused():
    with pytest.raises(ValueError, match="order of day, month and year in '01/02/2024' is not clear"):
        segment({"day": ["01/02/2024", "03/04/2024", "05/06/2024"]}, 2, columns="day")


def test_traits_separate_a_segment_from_its_nearest_and_never_repeat_a_fact(rng):
    plan, tenure = np.repeat([0, 0, 0, 1], 100), rng.normal(np.repeat([6, 33, 63, 33], 100), 2)
    fees = {f"fee {at}": rng.normal(20 + 60 * plan, 1) for at in range(5)}
    found = segment(fees | {"tenure": tenure}, 4, "kmeans")
    by_group = [found.traits[label] for label in found.labels[::100]]
    assert [sum("fee" in each for each in traits) for traits in by_group] == [1] * 4
    assert [next(each for each in traits if "tenure" in each).split()[0] for traits in by_group[:3]] == [
        "lowest",
        "mid",
        "highest",
    ]


def test_a_correlated_trait_is_kept_if_it_tells_the_segment_from_another(rng):
    group = np.repeat([0, 1, 2, 3], [100, 100, 20, 100])
    total, tenure = (rng.normal(np.array(means)[group], 1) for means in ([10, 50, 10, 90], [10, 50, 50, 50]))
    assert np.corrcoef(total, tenure)[0, 1] > 0.7
    found = segment({"total": total, "tenure": tenure}, 4, "kmeans")
    assert sorted(each.split()[1] for each in found.traits[found.labels[200]]) == ["tenure", "total"]


@pytest.mark.parametrize("answers", [(0, 1), ("0", "1"), (0.0, 1.0)])
def test_a_trait_says_yes_or_no_for_one_and_zero(answers):
    found = segment({"partner": np.repeat(answers, [60, 40])}, 2)
    assert found.traits == [[f"partner is {answer} (100% against 0% elsewhere)"] for answer in ("no", "yes")]


def test_a_trait_never_compares_zero_with_zero(rng):
    bought = np.where(rng.random(200) < np.repeat([0.45, 0], 100), 5 + rng.random(200), 0)
    found = segment({"x": rng.normal(np.repeat([0, 20], 100)), "bought": bought}, 2, columns="x")
    assert re.fullmatch(r"low bought \(mean 0.00 against 2.\d\d elsewhere\)", found.traits[found.labels[-1]][1])
    assert not re.search(r"\((\S+) against \1 ", str(segment(TABLES / "zero_median.csv", 2).traits))


def test_a_category_of_many_levels_still_describes(rng):
    state = np.where(np.arange(1200) < 400, "CA", [f"S{at % 70}" for at in range(1200)])
    found = segment({"x": rng.normal(np.repeat([0, 2, 2], 400)), "state": state}, 2, "kmeans")
    assert found.decisions["state"] == "describes the segments only (71 categories)"
    assert found.traits[1][1].startswith("state is CA (")


def test_segments_along_one_column_have_distinct_names(rng):
    found = segment({"x": rng.normal(np.repeat(np.arange(12) * 10, 20), 0.1)}, 12)
    assert len(set(found.names)) == len(set(map(tuple, found.traits))) == 12


def test_outcomes_are_measured_and_not_clustered_on(customers):
    customers["value"] = np.where(np.arange(180) % 30, 1000 * (np.arange(180) % 2) + 5, np.nan)
    found = segment(customers, 3, outcome=["left", "value"])
    assert_array_equal(found.labels, segment(customers[["age", "spent"]], 3).labels)
    profile, values = found.profile(), customers.value.groupby(found.labels)
    assert profile.columns[4:7].tolist() == ["left rate", "mean value", "share of value"]
    assert_allclose(profile["left rate"], [45 / 90, 15 / 60, 3 / 30])
    assert_allclose(profile["mean value"], values.mean())
    assert_allclose(profile["share of value"], values.sum() / customers.value.sum())
    assert not re.search("left|value", str(found.traits))


@pytest.mark.parametrize(
    ("cells", "label", "rate"),
    [
        ([1, 1, 1, 0], "y rate", 0.75),
        ([True, False, None, False], "y rate", 1 / 3),
        (["stay", "go", "stay", "stay"], "y: go", 0.25),
        (["No"] * 4, "y rate", 0),
        (["a", "b", "c", "c"], "y: c", 0.5),
    ],
)
def test_the_rate_of_an_outcome(cells, label, rate):
    assert segment(GOOD | {"y": cells}, 1, outcome="y").profile()[label].tolist() == [rate]


def test_a_range_is_honoured_even_for_noise(rng):
    noise = rng.random((300, 3))
    assert (segment(noise).k, segment(noise).evidence) == (1, "none")
    found = segment(noise, range(3, 7))
    assert found.k in range(3, 7)
    assert found.evidence == "none"
    assert all(k != found.k and 0 < stability <= 1 for k, stability in found.alternatives)


def test_a_given_k_is_compared_with_the_recommended_one(customers):
    assert segment(customers, 3).evidence == "clear"
    found = segment(customers, 7, "kmeans")
    assert (found.evidence, found.alternatives[0].k) == ("none", 3)


def test_a_large_table_is_searched_on_a_sample_and_labelled_whole(customers, monkeypatch):
    monkeypatch.setattr("gpuclust.segmentation._segmenting._SEARCHED_ROWS", 120)
    assert segment(customers).labels.tolist() == [0] * 90 + [1] * 60 + [2] * 30


def test_latitude_and_longitude_keep_one_scale_across_the_date_line(rng):
    places = {"lat": rng.normal(0, 0.1, 120), "lon": (rng.normal(np.repeat([180, 170], 60), 1) + 180) % 360 - 180}
    found = segment(places, 2, "kmeans")
    assert adjusted_rand_score(np.repeat([0, 1], 60), found.labels) == 1
    assert found.decisions["lat"] == "scaled together with lon"
    spreads = gpuclust.TablePreparer().fit_transform(places).std(axis=0)
    assert 40 < spreads[1] / spreads[0] < 60


@pytest.mark.parametrize("method", ["kmeans", "gmm", "agnes"])
def test_a_segmentation_goes_through_save_and_pickle(command, method):
    frame = pd.read_csv(PENGUINS)
    found = segment(frame, range(2, 5), method, outcome="sex")
    gpuclust.save(found, "model")
    for copy in (gpuclust.load("model"), pickle.loads(pickle.dumps(found))):
        assert (copy.names, copy.traits, copy.evidence) == (found.names, found.traits, found.evidence)
        assert copy.labels.tolist() == copy.predict(frame).tolist() == found.labels.tolist()
        pd.testing.assert_frame_equal(copy.profile(), found.profile())
        copy.report("report.html")
        assert found.names[0] in Path("report.html").read_text(encoding="utf-8")
    command("predict", "model", PENGUINS, "--out", "out.csv")
    assert column("out.csv", "cluster") == list(map(str, found.labels))


def test_load_opens_the_commands_models(command):
    found = command.json("cluster", PENGUINS, "-k", "3", "--model", "model", "--out", "out.csv")
    model, frame = gpuclust.load("model"), pd.read_csv(PENGUINS)
    assert model.names == [each["name"] for each in found["segments"]]
    assert list(map(str, model.predict(frame))) == column("out.csv", "cluster")
    command("classify", PENGUINS, "--target", "species", "--model", "model", "--predict", PENGUINS, "--out", "out.csv")
    with warnings.catch_warnings(action="error"):
        model = gpuclust.load("model")
        assert model.predict(frame).tolist() == column("out.csv", "predicted")
    expected = list(map(float, column("out.csv", f"probability {model.classes_[1]}")))
    assert_allclose(model.predict_proba(frame)[:, 1], expected, rtol=1e-6)
