"""These tests take documents and vectors to named topics, through `segment` and the command."""

import html
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import segment
from gpuclust.segmentation._text.words import split_words, stem
from tests.persistence.editing import pack, unpack
from tests.persistence.models import FOLDER
from tests.support.commands import column, read, write

SUBJECTS = {
    "parcel": "courier late tracking delivery doorstep",
    "bill": "refund charge invoice card payment",
    "password": "login reset account locked email",
}
GROUP = np.repeat([0, 1, 2], [40, 30, 20])
NEW = ["Where are my PARCELS?", "please refund this bill", "I'm locked out"]


def make_tickets():
    """Make 40, 30 and 20 tickets, each with its subject, two of that subject's other words, and words that all use."""
    rng, subjects = np.random.default_rng(0), list(SUBJECTS.items())
    notes = [
        "The {} is about {}, and {} {}".format(
            subjects[group][0],
            *rng.choice(subjects[group][1].split(), 2, replace=False),
            rng.choice(["today", "urgent", "thanks"]),
        )
        for group in GROUP
    ]
    left = np.where(np.arange(90) % np.array([2, 5, 10])[GROUP], "no", "yes")
    columns = {"note": notes, "team": np.array(["post", "money", "web"])[GROUP], "age": rng.normal(40, 9, 90).round(1)}
    return pd.DataFrame(columns | {"left": left})


@pytest.fixture
def tickets():
    return make_tickets()


@pytest.fixture
def vectors(rng):
    return (rng.normal(size=(90, 8)) + 9 * np.eye(8)[GROUP]).astype(np.float32)


def first_words(found):
    return [re.split("[ ,]", name)[0] for name in found.names[: found.k]]


def test_text_becomes_named_topics_with_typical_rows(tickets):
    found = segment(tickets, 3, text="note", outcome="left")
    assert_array_equal(found.labels, GROUP)
    assert first_words(found) == ["Parcel", "Bill", "Password"]
    for number, (subject, others) in enumerate(SUBJECTS.items()):
        assert set(found.words[number][:6]) == {subject, *others.split()}
        assert found.traits[number][0].startswith(f"mentions {subject} (100% against 0% elsewhere), ")
        assert found.traits[number][1:] == [
            f"team is {tickets.team[number == GROUP].iloc[0]} (100% against 0% elsewhere)"
        ]
        assert len(set(found.examples[number]) & set(tickets.note[number == GROUP])) == 3
    profile = found.profile()
    assert profile["left rate"].tolist() == [0.5, 0.2, 0.1]
    assert profile["typical text"].tolist() == [each[0] for each in found.examples]
    assert profile["words"][1].startswith("bill, ")
    for new in (NEW, np.array(NEW), pd.Series(NEW), {"age": [1, 2, 3], "note": NEW}, pl.DataFrame({"other": NEW})):
        assert found.predict(new).tolist() == [0, 1, 2]


def test_topics_are_the_same_on_a_gpu(backend, tickets):
    library = "cupy" if backend.library == "cupy" else "numpy"
    found = segment(tickets, 3, text="note", backend=library)
    assert (found._model.estimator.backend_, found.labels.tolist()) == (library, GROUP.tolist())
    assert found.predict(NEW).tolist() == [0, 1, 2]


def test_the_weights_and_distances_are_those_of_scikit_learns_tfidf(tickets):
    notes = [f"{note} {note.split()[1] * (at % 2)}" for at, note in enumerate(tickets.note)]
    found = segment(notes, 3)
    X = TfidfVectorizer(stop_words=["the", "is", "about", "and"], sublinear_tf=True).fit_transform(notes).toarray()
    centers = np.array([X[found.labels == number].mean(axis=0) for number in range(3)])
    cosines = (X @ centers.T / np.linalg.norm(centers, axis=1))[np.arange(90), found.labels]
    assert_allclose(found.assign(notes)["distance"], 1 - cosines, atol=1e-6)


def test_the_number_of_topics_is_found_or_else_made_up_and_said_to_be(tickets, rng):
    found = segment(tickets, text="note")
    assert (found.k, found.evidence) == (3, "clear")
    words = ["".join(letters) for letters in rng.choice(list("bcdfghklm"), (300, 5))]
    noise = segment([" ".join(own) for own in rng.choice(words, (200, 12))])
    assert noise.k in range(2, 11)
    assert noise.evidence != "clear"
    assert f"No number of topics stands out, so {noise.k} were made" in noise._repr_html_()
    unstructured = segment(rng.normal(size=(90, 5)), labels=tickets, method="kmeans")
    assert (unstructured.k, unstructured.evidence) == (7, "none")
    assert segment(tickets, range(4, 6), text="note").k in (4, 5)


def test_short_documents_that_share_few_words_are_put_together(rng):
    words = np.array(["".join(letters) for letters in rng.choice(list("bcdfghklm"), (1000, 6))])
    truth, weights = np.arange(100) % 4, 1 / np.arange(3, 153)
    own = rng.choice(150, (100, 16), p=weights / weights.sum()) + 150 * truth[:, None]
    drawn = np.where(rng.random(own.shape) < 0.45, own, rng.integers(1000, size=own.shape))
    assert (
        adjusted_rand_score(segment(list(map(" ".join, words[drawn])), 4).labels, truth) > 0.8
    )  # Plain k-means gets 0.66.


def test_rows_without_known_words_are_a_group_of_their_own(tickets):
    blanks = [None, "", "  \n", "N/A", "it is not there", "12345 \ud83d", "xylophone", np.nan]
    found = segment([*blanks, *tickets.note], 3)
    assert found.labels.tolist() == [-1] * 8 + GROUP.tolist()
    assert (found.k, found.names[-1], found.profile()["rows"].tolist()) == (3, "No known words", [40, 30, 20, 8])
    assigned = found.assign(["zebra", "parcel"])
    assert (assigned.cluster.tolist(), assigned.unusual[0], np.isnan(assigned.distance[0])) == ([-1, 0], 1, True)
    with pytest.warns(UserWarning, match="2 of the rows have no known word"):
        assert segment(tickets, 3, text="note").predict({"note": [None, ""]}).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't<br />see https://a.example/b?c=1 &amp; C++, C# or x<y", ["see", "c++", "c#", "or", "x", "y"]),
        ("Cafe\u0301 ＡＢＣ l'eau snake_case İzmir", ["café", "abc", "l", "eau", "snake", "case", "izmir"]),  # noqa: RUF001
        ("\x1b[1;31merror\x1b[0m ❤\ufe0flove hy\u00adphen", ["error", "love", "hyphen"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("数据库和SQL。猫", ["数据", "据库", "库和", "sql", "猫"]),
        ("東京のコーヒーです", ["東京", "コーヒー"]),
        ("กินข้าว", ["กิน", "นข้", "ข้า", "าว"]),
    ],
)
def test_words_are_split_in_any_script(text, words):
    assert list(split_words(pl.Series([text]))) == [words]


def test_a_plural_is_its_singular():
    pairs = ["file", "files", "library", "libraries", "movie", "movies", "box", "boxes", "cache", "caches"]
    pairs += ["class", "classes", "idea", "ideas", "api", "apis"]
    assert list(map(stem, pairs[::2])) == list(map(stem, pairs[1::2]))
    assert len(set(map(stem, [*pairs, "status", "statu", "gas", "ga"]))) == 12


@pytest.mark.parametrize(
    ("first", "second", "fillers", "names"),
    [
        (
            "Die Rechnung ist {}",
            "und das Paket ist {}",
            ["für mich", "nicht da", "schon bei uns"],
            ["Rechnung", "Paket"],
        ),
        ("la facture est {}", "le colis est {}", ["pour nous", "dans la", "avec vous"], ["Facture", "Colis"]),
        ("数据库{}", "操作系统{}", ["", "。很慢", "。更新", "。错误"], ["数据库", "操作系统"]),
        ("{}文件", "密码{}", ["的", "错误。", "。", "。", "。", "。"], ["文件", "密码"]),
    ],
)
def test_other_languages_are_named_without_their_grammar(first, second, fillers, names):
    found = segment([form.format(filler) for form in (first, first, second) for filler in fillers * 2], 2)
    assert found.names == names


def test_english_words_are_not_taken_for_another_languages_grammar():
    found = segment(["car engine", "car brake", "car engine oil", "die casting", "die mould", "die casting tin"], 2)
    assert sorted(first_words(found)) == ["Car", "Die"]


def test_words_that_stand_together_name_a_topic_as_a_phrase():
    notes = [f"{phrase} {end}" for phrase in ("credit card",) * 2 + ("post office",) for end in ("ab", "cd", "ef")]
    assert segment(notes, 2).names == ["Credit card", "Post office"]


def test_small_repeated_and_long_documents(tickets):
    lone = segment(["apple", "banana", "cherry"], 3)
    assert [lone.names[label] for label in lone.labels] == ["Apple", "Banana", "Cherry"]
    repeated = segment(["late parcel"] * 5 + ["wrong bill"] * 3, 2)
    assert repeated.examples == [["late parcel"], ["wrong bill"]]
    assert segment(["late parcel"] * 4, 1).traits[0] == ["mentions late (100%), parcel (100%)"]
    long = segment(["password reset " * 100_000, *tickets.note], 3)
    assert long.labels.tolist() == [2, *GROUP]
    assert max(len(text) for own in segment(["parcel " * 999, "bill " * 999], 2).examples for text in own) == 200


def test_several_text_columns_and_more_stop_words(tickets):
    halves = tickets.note.str.partition(",").set_axis(["title", "comma", "body"], axis=1)
    found = segment(halves, 3, text=["title", "body"], stop_words=["Parcels", "bill"])
    assert adjusted_rand_score(found.labels, GROUP) > 0.7
    assert not {"parcel", "bill"} & {word for words in found.words for word in words}
    assert found.predict({"body": ["courier"], "title": [None]}) == found.predict(["courier"])


def test_chosen_columns_are_clustered_and_the_words_name_them_only_if_they_differ(tickets):
    tickets["spent"] = np.linspace(0, 1, 90) + 10 * GROUP
    assert first_words(segment(tickets, 3, columns="spent", text="note")) == ["Parcel", "Bill", "Password"]
    tickets["spent"] = np.linspace(0, 1, 90) + 10 * (np.arange(90) % 3 == 0)
    found = segment(tickets, 2, columns="spent", text="note")
    assert (found.names, found.predict({"spent": [10.5]}).tolist()) == (["Low spent", "High spent"], [1])


def test_vectors_in_any_form_are_clustered_and_named_by_the_text(tickets, vectors, tmp_path):
    frame, polars = tickets.assign(v=list(vectors)), pl.from_pandas(tickets).with_columns(v=vectors)
    polars.write_parquet(tmp_path / "v.parquet")
    polars.write_ndjson(tmp_path / "v.jsonl")
    frame.to_csv(tmp_path / "printed.csv", index=False)
    tickets.assign(v=vectors.tolist()).to_csv(tmp_path / "json.csv", index=False)
    arrow_backed = pd.read_parquet(tmp_path / "v.parquet", dtype_backend="pyarrow")
    tables = [frame, arrow_backed, polars, polars.to_arrow(), {"v": vectors, "note": tickets.note}, *tmp_path.iterdir()]
    attached = [{"labels": tickets}, {"labels": list(tickets.note)}, {"text": tickets.note}]
    for data, options in [*((table, {}) for table in tables), *((vectors, each) for each in attached)]:
        found = segment(data, 3, "kmeans", **options)
        assert first_words(found) == ["Parcel", "Bill", "Password"]
        assert found.labels.tolist() == found.predict(data).tolist() == found.predict(vectors).tolist() == list(GROUP)


def test_vectors_decide_the_segments_and_a_text_with_none_is_placed_by_its_words(tickets, vectors):
    frame = pd.concat([tickets.assign(v=list(vectors))] * 2, ignore_index=True)
    frame.loc[0, "note"] = frame.note[89]
    found = segment(frame, 3, "kmeans", text="note")
    assert found.labels[0] == 0
    with pytest.warns(UserWarning, match=r"placed by their words.* (97|100)% of held-out rows"):
        assigned = found.assign(NEW)
    assert assigned.cluster.tolist() == [0, 1, 2]
    assert assigned.distance.isna().all()


def test_labels_with_no_shared_words_name_segments_by_their_columns_or_typical_rows(tickets, vectors):
    assert segment(vectors, 3, "kmeans", labels=tickets[["team"]]).names == ["Team post", "Team money", "Team web"]
    names = [f"{'xyz'[group]}{chr(97 + at % 9)}{chr(97 + at // 9)}" for at, group in enumerate(GROUP)]
    found = segment(vectors, 3, "kmeans", labels=names)
    assert [name.lower() for name in found.names] == [", ".join(each) for each in found.examples]
    assert [{text[0] for text in each} for each in found.examples] == [{"x"}, {"y"}, {"z"}]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_missing_vectors_are_a_group_of_their_own(vectors, metric):
    gaps = [None, np.nan, [], [np.nan] * 8, *[np.zeros(8)] * (metric == "cosine")]
    frame = pd.DataFrame({"v": [*gaps, *vectors]})
    found = segment(frame, 3, "kmeans", metric=metric)
    assert found.labels.tolist() == found.predict(frame).tolist() == [-1] * len(gaps) + GROUP.tolist()
    assert found.names[-1] == "No vector"
    polars = pl.DataFrame({"v": vectors}).select(pl.when(pl.int_range(90) > 0).then("v"))
    assert found.predict(polars).tolist() == [-1, *GROUP[1:]]


NOTES = {"note": ["late parcel again", "my parcel was lost today", "wrong bill sent", "the bill came twice"]}
PAIRS = [[0.5, 1], [1, 2.5], [8, 9.5], [9.5, 9]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NOTES, {}, "no columns to work on.*topics in the text of 'note', name it with text="),
        (NOTES, {"text": "nte"}, "no column 'nte' for text="),
        (NOTES, {"text": "note", "outcome": "note"}, "'note' is the text"),
        (NOTES, {"text": "note", "method": "gmm"}, "method='gmm' does not take text"),
        (NOTES, {"text": "note", "metric": "gower"}, "cosine of its TF-IDF"),
        (NOTES, {"labels": NOTES}, "is a table already"),
        (NOTES | {"x": [1, 2, 3, 9]}, {"text": "note", "columns": ["x", "note"]}, "together with other columns"),
        ({"x": [1, 2, 3, 9]}, {"text": "x"}, "no words for text= in 'x'"),
        (["the", "", "of it"], {}, "no words"),
        (["parcel", "", "the"], {}, "Only one row has any words"),
        ({"v": [*PAIRS, [1.5]]}, {}, "row 5 has 1 numbers where most have 2"),
        ({"v": [*PAIRS, [1.5, None]]}, {}, "row 5 of 'v' has a missing or infinite number"),
        ({"v": PAIRS, "w": PAIRS}, {}, "Name just one with columns="),
        ({"v": [str(np.arange(9) / 2), str(np.arange(2000) / 2)]}, {}, "row 2 of 'v' is not written out in full"),
        (np.array(PAIRS), {"text": "note"}, "Attach a table with labels="),
        (np.array(PAIRS[1:]), {"labels": NOTES}, "3 vectors, but labels= has 4 rows"),
    ],
)
def test_bad_input_gets_a_clear_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        segment(data, 2, **options)


def test_one_string_is_not_taken_for_a_document(tickets):
    with pytest.raises(ValueError, match="put the string in a list"):
        segment(tickets, 3, text="note").predict("My parcel is late. Why?")


def test_a_doubtful_column_that_only_describes_does_not_stop_the_command(command, tickets):
    tickets.assign(size=["1,234", "5,678", "7,100"] * 30, age=[*range(20, 80), *[999] * 30]).to_csv(
        "in.csv", index=False
    )
    assert "size: left out (" in command("cluster", "in.csv", "--text", "note", "-k", "3")


def test_the_command_finds_topics_and_its_model_predicts_new_text(command, tickets):
    tickets.to_csv("in.csv", index=False)
    out = command("cluster", "--text", "note", "in.csv", "-k", "3", "--out", "out.csv", "--model", "m")
    assert re.search(r"Segment 1: Bill.* 30 rows.*\n  mentions bill \(100%.*\n(  > The bill is about.*\n){3}", out)
    assert column("out.csv", "cluster") == list(map(str, GROUP))
    out = command("predict", "m", write("\n".join([*NEW, "", "zebra"]), "new.txt"), "--lines")
    assert column("new-predicted.csv", "cluster") == ["0", "1", "2", "-1", "-1"]
    assert re.search(r"1 +1  Bill", out)
    assert "does not have: 'note'. If each line" in command.error("predict", "m", "new.txt", "--out", "other.csv")
    assert "topics in the text of 'note', name it with --text" in command("cluster", "in.csv", "-k", "2")
    assert command.json("cluster", "in.csv", "--text", "1", "-k", "3")["segments"][2]["words"][0] == "password"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("columns", [["note"], ["team", "note"], ["note", "team"]])
@pytest.mark.parametrize("ending", ['; "so", it is', "\n\nand so; it is; to be\n  or is it\nthen, here"])
def test_punctuation_and_line_breaks_in_documents_are_not_separators(command, tickets, separator, columns, ending):
    tickets.loc[::2, "note"] += ending
    tickets.loc[[0, 50], "note"] = ""
    tickets[columns].to_csv("in.csv", index=False, sep=separator)
    command("cluster", "in.csv", "--text", "note", "-k", "3", "--out", "out.csv")
    assert column("out.csv", "note") == tickets.note.tolist()
    assert column("out.csv", "cluster") == list(map(str, np.where(tickets.note == "", -1, GROUP)))


def test_a_file_of_lines_and_its_model(command, tickets):
    assert "pass --lines" in command.error("cluster", write("\r\n".join(tickets.note.str.replace(",", "")), "a.txt"))
    command("cluster", write("\r\n".join(tickets.note) + "\r\n", "a.txt"), "--lines", "-k", "3", "--model", "m")
    command("predict", "m", "a.txt")
    assert read("a-predicted.csv")[1][0] == tickets.note[0]
    assert column("a-predicted.csv", "cluster") == list(map(str, GROUP))


def test_labels_are_attached_to_a_file_of_vectors(command, tickets, vectors):
    np.save("v.npy", vectors)
    tickets.iloc[[0, 50]] = None
    tickets.to_csv("labels.csv", index=False)
    np.save("labels.npy", tickets.note.fillna("").to_numpy(str))
    start = ("cluster", "v.npy", "-k", "3", "--method", "kmeans", "--labels")
    for labels in ("labels.npy", write("\n".join(tickets.note.fillna("")), "labels.txt"), "labels.csv"):
        assert "Segment 2: Password" in command(*start, labels, "--out", "out.csv")
    assert read("out.csv")[0] == [*tickets, "cluster", "distance", "unusual"]
    assert column("out.csv", "note") == tickets.note.fillna("").tolist()
    assert "is an input file" in command.error(*start, "labels.csv", "--out", "labels.csv")
    make_tickets()[["note"]].to_csv("bare.csv", index=False, header=False)
    assert re.search("90 vectors, but bare.csv has 89 rows.*--no-header", command.error(*start, "bare.csv"))
    assert "Segment 2: Password" in command(*start, "bare.csv", "--no-header")


def test_a_parquet_files_vectors_are_written_out_and_other_lists_are_left_out(command, tickets, vectors):
    frame = pl.from_pandas(tickets).with_columns(v=vectors, bought=pl.Series([[1.5] * (at % 4) for at in range(90)]))
    frame.write_parquet("in.parquet")
    start = ("cluster", "in.parquet", "-k", "3", "--method", "kmeans")
    assert "bought: left out (lists of numbers)" in command(*start, "--out", "out.csv", "--report", "r.html")
    assert_array_equal(np.float32(list(map(json.loads, column("out.csv", "v")))), vectors)
    assert "age: standardised" in command(*start, "--ignore", "v")
    assert "v: left out" in command("classify", "in.parquet", "--target", "team")


def test_documents_stay_text_in_the_page_the_spreadsheet_and_the_terminal(command, tickets):
    start = "=cmd|<script>alert(1)</script>\x1b[2J "
    tickets.assign(note=start + tickets.note).to_csv("in.csv", index=False)
    out = command("cluster", "in.csv", "--text", "note", "-k", "3", "--out", "out.csv", "--report", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "\x1b" not in out + page
    assert "<script" not in page
    quotes = [html.unescape(each) for each in re.findall("<blockquote.*?>(.*?)</blockquote>", page)]
    assert len(quotes) == 9
    assert all(each.startswith("=cmd|<script>alert(1)</script>") for each in quotes)
    assert re.findall(r' id="(\w+)"', page) == ["map", "silhouettes", "criteria"]
    assert column("out.csv", "note") == ["'" + start + note for note in tickets.note]


def test_a_saved_model_keeps_its_topics_and_predictions(tickets, tmp_path):
    found = segment(tickets, 3, text="note")
    gpuclust.save(found, tmp_path / "m")
    for again in (gpuclust.load(tmp_path / "m"), pickle.loads(pickle.dumps(found))):
        pd.testing.assert_frame_equal(again.assign(tickets), found.assign(tickets))
        pd.testing.assert_frame_equal(again.profile(), found.profile())
        again.report(tmp_path / "r.html")
        assert found.examples[2][0] in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:These rows have no vectors")
@pytest.mark.parametrize("name", ["topics", "embeddings"])
def test_released_text_models_keep_opening_and_damaged_ones_are_refused(name, tmp_path):
    found = gpuclust.load(path := FOLDER / "version-2" / f"{name}.gpuclust")
    assert (found.predict(NEW).tolist(), first_words(found)) == ([0, 1, 2], ["Parcel", "Bill", "Password"])
    manifest, arrays = unpack(path)
    text = dict(map(tuple, manifest["table"]["dict"]))["text"]["dict"]
    vocabulary = dict(map(tuple, text))["vocabulary"]["dict"]
    for pair in (*text, *vocabulary):
        kept = pair[1]
        for value in (7, [7], [""] * 21 if pair[0] == "words" else "x", {"array": 1}):
            pair[1] = value
            pack(tmp_path / "m", manifest, arrays)
            with pytest.raises(ValueError, match="damaged"):
                gpuclust.load(tmp_path / "m")
        pair[1] = kept
