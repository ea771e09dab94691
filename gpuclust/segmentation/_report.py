"""This module writes the HTML report as one file, with its pictures inside it and no scripts."""

import base64
import io
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

import gpuclust
from gpuclust import plot
from gpuclust.segmentation._formatting import format_number, printable
from gpuclust.segmentation._metrics import library_metric
from gpuclust.segmentation._profiles import Profile
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._segmenting import Segmentation, Settings, stability

_PLOTTED_ROWS, _SILHOUETTE_ROWS = 50_000, 2500
_SHOWN = {"segments": 30, "columns": 60, "levels": 12, "cells": 25}


def write_report(
    path: Path,
    source: str,
    rows: Rows,
    settings: Settings,
    found: Segmentation,
    segments: list[Profile],
    overall: Profile,
) -> None:
    """Write the report on the segments that were `found` in the file named `source`."""
    shown = segments[: _SHOWN["segments"]]
    wanted = [row for each in shown for row in each.typical_rows]
    # Resamples may have few distinct rows, and fonts may lack glyphs, but the user can act on neither warning.
    with warnings.catch_warnings(action="ignore"):
        pictures, stabilities = _pictures(rows, settings, found), stability(found, settings)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": format_number,
        "text": printable,
        "percent": "{:.0%}".format,
        "count": "{:,}".format,
    }
    template = resources.files("gpuclust.segmentation").joinpath("report.html")
    page = environment.from_string(template.read_text(encoding="utf-8"))
    cells = dict(zip(wanted, rows.table.rows(wanted), strict=True)) if rows.table else {}
    context = {
        "source": source,
        "rows": rows,
        "settings": settings,
        "sweep": found.sweep,
        "k": len(segments),
        "segments": shown,
    }
    context |= {"overall": overall, "pictures": pictures, "stabilities": stabilities, "cells": cells, "most": _SHOWN}
    path.write_text(page.render(context, version=gpuclust.__version__), encoding="utf-8")


def _pictures(rows: Rows, settings: Settings, found: Segmentation) -> dict[str, str]:
    X, segments, centers = found.X, found.fitted_segments, found.model.centers
    if len(X) > _PLOTTED_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(len(X), _PLOTTED_ROWS, replace=False))
        X, segments = X[sample], segments[sample]
    metric = library_metric(settings.metric)

    def draw_map(ax: Any) -> None:
        plot.clusters(X, segments, None if metric == "cosine" else centers, ax=ax)
        if X.shape[1] <= 2 and len(rows.used) == X.shape[1]:
            for set_label, column in zip((ax.set_xlabel, ax.set_ylabel), rows.used, strict=False):
                set_label(f"{printable(column.name)}, as prepared", parse_math=False)
        if ax.get_legend() and len(X) < len(found.X):
            ax.get_legend().set_title("segment (rows sampled)")

    drawings: dict[str, Callable[[Any], Any]] = {"map": draw_map}
    if found.sweep is not None:
        drawings["criteria"] = lambda ax: plot.criteria(found.sweep, ax=ax)
    if 1 < len(np.unique(segments)) < len(X):
        drawings["silhouette"] = lambda ax: plot.silhouette(
            X, segments, metric=metric, sample_size=_SILHOUETTE_ROWS, ax=ax
        )
    if min(X.shape) > 1:
        drawings["scree"] = lambda ax: plot.scree(gpuclust.PCA("elbow").fit(X), ax=ax)
    if hasattr(found.fitted, "linkage_") and len(X) > 1:
        drawings["dendrogram"] = lambda ax: plot.dendrogram(found.fitted, labels=found.fitted_rows + 1, ax=ax)
    return {name: _png(draw, wide=name in ("criteria", "dendrogram")) for name, draw in drawings.items()}


def _png(draw: Callable[[Any], Any], wide: bool) -> str:
    canvas, image = Figure(figsize=(10.5, 5.4) if wide else (6.2, 4.2), layout="constrained"), io.BytesIO()
    draw(canvas.add_subplot())
    canvas.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
