"""This module decides what is clustered: a table's columns, its text, or vectors that a table describes."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._models import Classifier, Segmenter
from gpuclust.segmentation._rows import (
    Recipe,
    Rows,
    describing_rows,
    find_columns,
    open_data,
    prepare_new_rows,
    prepare_rows,
    rows_of_vectors,
)
from gpuclust.segmentation._tables.frames import table_of_frame
from gpuclust.segmentation._tables.planning import NoColumnsError
from gpuclust.segmentation._tables.reading import LINES_COLUMN
from gpuclust.segmentation._tables.roles import FREE_TEXT
from gpuclust.segmentation._tables.table import Options, Table
from gpuclust.segmentation._tables.vector_columns import holds_vectors, read_vectors
from gpuclust.segmentation._text.documents import PROSE_WORDS, Documents, TextModel, learn_documents, wordiest_column


def open_documents(data: Any, options: Options) -> Table | Array:
    """Open data as `open_data` does, and a list of strings as a table with a document in each row."""
    is_sequence = isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 1)
    if is_sequence and isinstance(next((each for each in data if each is not None and each == each), None), str):
        return table_of_frame({LINES_COLUMN: data}, replace(options, lines=True))
    return open_data(data, options)


def rows_to_cluster(data: Table | Array, labels: Table | None, recipe: Recipe) -> Rows:
    """Prepare a table, or vectors with the table of `labels` that has a row for each."""
    if isinstance(data, Table):
        return _rows_of_table(data, recipe)
    if labels is None and (recipe.text or recipe.stop_words or recipe.outcome):
        raise ValueError("Vectors are used as they are, and have no text or outcome. Attach a table with --labels.")
    if labels is None:
        return _with_directions(prepare_rows(data, recipe))
    if recipe.columns:
        raise ValueError("The vectors are what is clustered, and --labels only describes them. Leave out --columns.")
    return _describe_vectors(prepare_rows(data, Recipe(metric=recipe.metric, scale=recipe.scale)), labels, recipe)


def _rows_of_table(table: Table, recipe: Recipe) -> Rows:
    text, chosen = _text_columns(table, recipe), find_columns(table, recipe.columns, "--columns")
    if vectors := _vector_column(table, recipe, chosen, text):
        matrix, is_present = read_vectors(table, vectors)
        rows = prepare_rows(matrix, Recipe(metric=recipe.metric, scale=recipe.scale))
        return _describe_vectors(replace(rows, usable=is_present, vector_column=vectors), table, recipe)
    if not text:
        return _rows_of_columns(table, recipe, chosen)
    if set(chosen) <= set(text):
        return _rows_of_text(table, text, recipe)
    if set(chosen) & set(text):
        raise ValueError(
            "Text cannot be clustered together with other columns. Leave one or the other out of --columns."
        )
    rows = prepare_rows(table, replace(recipe, ignore=[*recipe.ignore, *text]))
    return _named_by(rows, table, text, recipe)


def _text_columns(table: Table, recipe: Recipe) -> list[str]:
    text = find_columns(table, recipe.text, "--text") or (table.names if table.options.lines else [])
    for option in ("ignore", "outcome", "categorical", "numeric"):
        if both := [name for name in find_columns(table, getattr(recipe, option), f"--{option}") if name in text]:
            raise ValueError(f"{both[0]!r} is the text, so it cannot be among --{option}.")
    return text


def _vector_column(table: Table, recipe: Recipe, chosen: list[str], text: list[str]) -> str | None:
    """Name the column of vectors that is to be clustered, if there is one."""
    taken = {*text, *find_columns(table, recipe.ignore, "--ignore"), *find_columns(table, recipe.outcome, "--outcome")}
    cells = {name: own for name, own in zip(table.names, table.cells, strict=True) if name not in taken}
    found = [name for name in chosen or cells if name in cells and holds_vectors(cells[name])]
    if len(chosen) == 1 and chosen[0] in cells and cells[chosen[0]].dtype.is_nested():
        return chosen[0]
    if found and len(chosen or found) > 1:
        listed = " and ".join(map(repr, found[:5]))
        raise ValueError(f"A column of vectors is clustered alone. Name just one with --columns: there is {listed}.")
    return found[0] if found else None


def _rows_of_columns(table: Table, recipe: Recipe, chosen: list[str]) -> Rows:
    """Prepare the columns. If that fails for want of any, or because one is prose, point to `--text`."""
    if recipe.stop_words:
        raise ValueError("--stop-words is for text. Name its column with --text.")
    try:
        return prepare_rows(table, recipe)
    except ValueError as error:
        hint = hint_about_text(table, chosen or table.names) if chosen or isinstance(error, NoColumnsError) else ""
        raise ValueError(f"{error} {hint}".rstrip()) from None


def hint_about_text(table: Table, among: Collection[str]) -> str:
    """Say how to cluster the column of prose `among` these, if there is one."""
    if not (name := wordiest_column(table, list(among), PROSE_WORDS)):
        return ""
    lines = ", or pass --lines if the first line is a document too" * (len(table.names) == 1 and not table.typed)
    return f"To find topics in the text of {name[:60]!r}, name it with --text{lines}."


def _rows_of_text(table: Table, text: list[str], recipe: Recipe) -> Rows:
    if recipe.metric not in (None, "cosine") or recipe.scale not in (None, "none"):
        raise ValueError("Text is compared by the cosine of its TF-IDF, so it takes no other --metric and no --scale.")
    if recipe.method not in ("auto", "kmeans"):
        raise ValueError(f"--method {recipe.method} does not take text, which k-means clusters. Embed it for others.")
    documents, words = _read_documents(table, text, recipe)
    if (n_wordless := table.n_rows - np.count_nonzero(usable := documents.has_words())) == table.n_rows - 1:
        raise ValueError("Only one row has any words, and one sample is too few to learn from.")
    decision = f"text, clustered on as the TF-IDF of {words}" + f"; {n_wordless:,} with none" * bool(n_wordless)
    rows = Rows(documents.matrix, metric="cosine", documents=documents, usable=usable)
    return describing_rows(rows, table, recipe, dict.fromkeys(text, decision))


def _read_documents(table: Table, text: list[str], recipe: Recipe) -> tuple[Documents, str]:
    documents, words = learn_documents(table, text, recipe.stop_words)
    if documents is None:
        listed = " and ".join(map(repr, text))
        raise ValueError(f"There are no words for --text in {listed}: only gaps, numbers, letters or stop words.")
    return documents, words


def _named_by(rows: Rows, table: Table, text: list[str], recipe: Recipe) -> Rows:
    """Add the documents whose words name the segments, to rows that are clustered on something else."""
    documents, words = _read_documents(table, text, recipe)
    decisions = rows.decisions | dict.fromkeys(text, f"text, which names the segments by {words}")
    return replace(rows, documents=documents, decisions=decisions)


def _describe_vectors(rows: Rows, table: Table, recipe: Recipe) -> Rows:
    """Attach a table to vectors. If no text is named, the wordiest column is taken, which changes no row's segment."""
    rows, text = _with_directions(rows), _text_columns(table, recipe)
    n_absent = 0 if rows.usable is None else rows.n_rows - np.count_nonzero(rows.usable)
    decision = f"vectors of {rows.matrix.shape[1]:,} numbers, clustered as they are"
    own = {rows.vector_column: decision + f"; {n_absent:,} missing" * bool(n_absent)} if rows.vector_column else {}
    rows = describing_rows(rows, table, recipe, own | dict.fromkeys(text, ""))
    if text:
        return _named_by(rows, table, text, recipe)
    unused = [column.name for column in rows.columns if column.left_out != "ignored"]
    names = [column.name for column in rows.columns if column.left_out == FREE_TEXT]
    if name := wordiest_column(table, unused, PROSE_WORDS) or wordiest_column(table, names, 0.5):
        with suppress(ValueError):  # The column was only a guess, and may have nothing but stop words.
            others = [column for column in rows.columns if column.name != name]
            return _named_by(replace(rows, columns=others), table, [name], recipe)
    return rows


def _with_directions(rows: Rows) -> Rows:
    """Set aside the vectors of zeros if rows are compared by direction. Embedders write those for an empty text."""
    if rows.metric != "cosine" or (is_nonzero := rows.matrix.any(axis=1)).all():
        return rows
    return replace(rows, usable=is_nonzero)


def new_rows_for(model: Segmenter | Classifier, data: Any, options: Options) -> Rows:
    """Open new rows, and prepare them as the model's first rows were prepared."""
    if isinstance(model, Classifier) or model.preparation:
        return prepare_new_rows(data, options, model.preparation, model.metric)
    is_text_file = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".txt"
    if model.text and isinstance(data, str) and not os.path.exists(data) and not Path(data).suffix[1:].isalnum():
        raise ValueError("A string is taken as the name of a file. For one document, put the string in a list.")
    if model.text and model.text.lines and is_text_file:
        options = replace(options, lines=True)
    if not isinstance(opened := open_documents(data, options), Table):
        if model.text and model.text.centers is None:
            raise ValueError("The model was fitted on text, and these are vectors.")
        return _with_directions(rows_of_vectors(opened, model.metric))
    if name := _new_vector_column(model, opened):
        matrix, is_present = read_vectors(opened, name)
        return _with_directions(replace(rows_of_vectors(matrix, model.metric), table=opened, usable=is_present))
    if model.text is None:
        raise ValueError("The model was fitted on vectors, and this table has no column of them.")
    documents = _text_model_for(model.text, opened).read(opened)
    return Rows(documents.matrix, opened, documents=documents, usable=documents.has_words())


def _new_vector_column(model: Segmenter, table: Table) -> str | None:
    """Find the vectors in a new table, under the name that they had, or else in its only column of vectors."""
    if model.text and model.text.centers is None:
        return None
    if model.vector_column and table.find(model.vector_column) is not None:
        return model.vector_column
    found = [name for name, cells in zip(table.names, table.cells, strict=True) if holds_vectors(cells)]
    return found[0] if len(found) == 1 else None


def _text_model_for(model: TextModel, table: Table) -> TextModel:
    """Let a list of documents or a lone column stand for the model's text. A file's header could be a document."""
    is_lone = len(table.names) == 1 and (table.typed or table.options.lines or table.options.header is False)
    return replace(model, columns=table.names) if is_lone and table.holds_text(0) else model
