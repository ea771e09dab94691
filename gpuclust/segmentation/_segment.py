"""This module defines `segment`, which takes a table to named segments."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust.segmentation._choices import METHODS
from gpuclust.segmentation._flags import keyword_errors
from gpuclust.segmentation._keywords import as_names, reading_options, recipe_of
from gpuclust.segmentation._labels import open_labels
from gpuclust.segmentation._segmentation import Segmentation, segmentation_of
from gpuclust.segmentation._segmenting import Settings, cluster_rows
from gpuclust.segmentation._tables.table import Table
from gpuclust.segmentation._text_and_vectors import open_documents, rows_to_cluster


def segment(
    data: Any,
    k: int | range | None = None,
    method: str = "auto",
    columns: Any = None,
    ignore: Any = None,
    outcome: Any = None,
    text: Any = None,
    *,
    labels: Any = None,
    stop_words: Any = None,
    random_state: Any = 0,
    metric: str | None = None,
    categorical: Any = None,
    numeric: Any = None,
    scale: str | None = None,
    log: bool = True,
    codes: bool | None = None,
    coordinates: bool = False,
    eps: float | None = None,
    min_samples: int | None = None,
    min_cluster_size: int | None = None,
    backend: str | None = None,
    **reading: Any,
) -> Segmentation:
    """Prepare a table's columns or text, cluster its rows, and name and explain the segments.

    This is what ``gpuclust cluster`` does. With k-means and mixtures, time and memory are linear in the number of
    cells. Tables need the `cli` extra.

    Parameters
    ----------
    data : data frame, array or path
        A pandas, Polars or Arrow table, whose types are believed, or a file that the command reads. An array of
        numbers holds vectors, which are used as they are, and so does a column with a list of numbers in each cell. A
        list of strings holds documents. The data is never modified.
    k : int or range, optional
        The number of segments, or the range to choose it from. The default searches, and may find just one.
    method : {"auto", "kmeans", "gmm", "kmedoids", "agnes", "diana", "hdbscan", "dbscan"}, default="auto"
        How to cluster. "auto" chooses as `sweep_k` does. "dbscan", and "hdbscan" with no `k`, leave rows as noise.
    columns : str or list of str, optional
        The columns to cluster on, whatever they look like. The others still describe the segments.
    ignore : str or list of str, optional
        The columns to leave out altogether.
    outcome : str or list of str, optional
        The columns that are not clustered on, and are shown first for each segment.
    text : str or list of str, optional
        The columns that hold each row's document. They are clustered by the cosine of their TF-IDF, unless there are
        vectors or `columns` to cluster. Either way, their words name the segments. A row with no known word, or no
        vector, gets the label -1. Beside an array with no `labels`, this can be the documents themselves.
    labels : data frame, list or path, optional
        A table with a row for each vector of an array, whose text and other columns describe the segments.
    stop_words : str or list of str, optional
        More words to leave out of the text.
    random_state : int, RandomState, Generator or None, default=0
        The source of the starts and samples.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine", "gower", "haversine"}, optional
        The distance between prepared rows, by default Euclidean. "haversine" takes degrees and gives kilometres.
    categorical : str or list of str, optional
        The columns whose numbers are codes for categories.
    numeric : str or list of str, optional
        The columns that are measurements, whatever they look like. Dates become days before the latest.
    scale : {"standard", "minmax", "none"}, optional
        How to scale numbers. The default is "minmax" for "gower", "none" for "cosine", and otherwise "standard".
    log : bool, default=True
        Whether to take logs of skewed amounts.
    codes : bool, optional
        Whether a repeated far-out number such as -999 means missing. By default only a sure one does.
    coordinates : bool, default=False
        Whether a square table with a zero diagonal holds coordinates rather than distances.
    eps : float, optional
        DBSCAN's radius, in prepared units or kilometres. The default is the knee of the sorted neighbour distances.
    min_samples : int, optional
        The number of rows over which DBSCAN and HDBSCAN measure density. The default is 10, or fewer on a small table.
    min_cluster_size : int, optional
        The least size of one of HDBSCAN's segments. The default is the root of the number of rows, and at least 5.
    backend : {"numpy", "cupy", "auto"}, optional
        Where to compute. The default follows `use_backend`, then ``GPUCLUST_BACKEND``.
    **reading : dict
        How to read a file, as the command's flags of these names say: `header`, `header_rows`, `skip`, `sep`,
        `quotes`, `encoding`, `sheet`, `na`, `decimal`, `blank` and `lines`.

    Returns
    -------
    Segmentation
        The segments, with their names and traits, a report, and a model for new rows.

    Examples
    --------
    >>> table = {"age": [21, 23, 25, 61, 64, 66], "left": ["yes", "yes", "no", "no", "no", "no"]}
    >>> found = segment(table, 2, outcome="left")
    >>> sorted(found.names)
    ['High age', 'Low age']
    >>> found.names[found.predict({"age": [63]})[0]]
    'High age'
    >>> notes = ["late parcel", "parcel lost", "parcel late again", "refund wanted", "no refund yet"]
    >>> segment({"note": notes}, 2, text="note").names
    ['Parcel, late', 'Refund']
    """
    check_choice("method", method, METHODS)
    k, options = _checked_k(k), reading_options(reading)
    named = (columns, ignore, categorical, numeric, outcome)
    recipe = recipe_of(named, metric, scale, log=log, codes=codes, coordinates=coordinates, method=method)
    density: Any = (
        None if eps is None else check_number("eps", eps, 1e-300),
        None if min_samples is None else check_integer("min_samples", min_samples),
        None if min_cluster_size is None else check_integer("min_cluster_size", min_cluster_size, 2),
    )
    with keyword_errors():
        opened = open_documents(data, options)
        if labels is None and not isinstance(opened, Table) and not isinstance(text, str | None):
            labels, text = {"text": text}, "text"
        recipe = replace(recipe, text=as_names(text), stop_words=as_names(stop_words))
        rows = rows_to_cluster(opened, open_labels(labels, opened, options), recipe)
        clustering = cluster_rows(
            rows, Settings(k, method, rows.metric or "euclidean", random_state, backend, *density)
        )
    source = Path(data).name if isinstance(data, str | os.PathLike) else ""
    return segmentation_of(rows, clustering, source, type(data).__module__.partition(".")[0])


def _checked_k(k: Any) -> int | range | None:
    if k is None or (isinstance(k, range) and k and 1 <= k[0] <= k[-1]):
        return k
    if isinstance(k, Integral):
        return check_integer("k", k)
    raise ValueError(f"k must be a number such as 5, a rising range such as range(2, 31), or None, got {k!r}.")
