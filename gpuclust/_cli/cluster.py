"""This module runs `gpuclust cluster`."""

import argparse
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, open_file, prepare
from gpuclust._cli.terminal import format_table, progress, show
from gpuclust._persistence.model_file import write_model
from gpuclust.segmentation._comparison import comparison_lines, outcome_line
from gpuclust.segmentation._findings import Findings
from gpuclust.segmentation._formatting import format_alike, format_rows, format_share, printable
from gpuclust.segmentation._models import NOISE
from gpuclust.segmentation._optional import jinja2
from gpuclust.segmentation._profiles import Description
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._segmentation import segmentation_of
from gpuclust.segmentation._segmenting import Settings, cluster_rows
from gpuclust.segmentation._tables.roles import FREE_TEXT
from gpuclust.segmentation._text_and_vectors import hint_about_text
from gpuclust.segmentation._verdict import Verdict

_SHOWN_SEGMENTS, _SEGMENTS_ACROSS, _SHOWN_LINES, _EXAMPLE_LENGTH = 40, 8, 25, 116
_SHOWN_SCORES = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "bic", "gap")


def run(args: argparse.Namespace) -> None:
    """Find the segments of a file, write the files that were asked for, and print a summary."""
    destinations = (args.out, args.report, args.model)
    check_outputs([args.file, args.labels], list(destinations))
    with atomic_outputs(*destinations) as (out, report, model), progress(4 + any(destinations)) as start:
        if report:
            jinja2.Environment()  # This reports a missing library before the work is done.
        start("reading")
        data = open_file(args)
        start("preparing")
        rows = prepare(data, args)
        start("clustering")
        density = (args.eps, args.min_samples, args.min_cluster_size)
        settings = Settings(args.k, args.method, rows.metric or "euclidean", args.seed, backend_of(args), *density)
        clustering = cluster_rows(rows, settings)
        start("describing")
        found = segmentation_of(rows, clustering, args.file.name)
        if any(destinations):
            start("writing")
        if out:
            rows.write(out, clustering.outputs)
        if report:
            found.report(report)
        if model:  # The labels are as long as the table, and --out has them. With no study, nothing more is fitted.
            write_model(model, *replace(found, labels=None, _study=None)._stored())

    findings, search, backend = found._described(), clustering.search, clustering.model.estimator.backend_
    sweep, written = search.sweep if search.is_swept else None, [str(path) for path in destinations if path]
    lines = [f"{rows.n_rows:,} rows, clustered by {findings.method} ({findings.metric}) on {backend}"]
    lines += [f"  {note}" for note in rows.notes()]
    shows_scores = sweep and not isinstance(args.k, int) and not rows.are_documents
    lines += ["", *_score_lines(sweep, found.k)] if shows_scores else []
    lines += ["", *_verdict_lines(findings.verdict, findings.description, sweep)] if findings.verdict else []
    lines += ["", findings.remark] if findings.remark else []
    lines += ["", *_segment_lines(findings.description), *_comparison_lines(findings.description)]
    lines += ["", hint] if (hint := _hint(rows)) else []
    lines += [*([""] if written else []), *(f"Wrote {path}" for path in written)]
    summary = {"rows": rows.n_rows, "backend": backend, **_summary(findings), "written": written}
    show(lines, summary | {"sweep": sweep and _sweep_summary(sweep)}, args.json)


def _hint(rows: Rows) -> str:
    """Point to the option that would say more about text that was left out, or about many unnamed columns."""
    if rows.table is None:
        is_wide = rows.matrix.shape[1] > _SHOWN_LINES
        return "To name the segments by words, attach a table of the rows' texts with --labels." if is_wide else ""
    unused = [column.name for column in rows.columns if column.left_out == FREE_TEXT]
    return hint_about_text(rows.table, unused) if rows.preparation and not rows.documents else ""


def _summary(findings: Findings) -> dict[str, Any]:
    description, verdict = findings.description, findings.verdict
    summary = {"method": findings.method, "metric": findings.metric, "k": description.k, "columns": findings.decisions}
    alternatives = [{"k": k, "stability": stability} for k, stability in verdict.alternatives] if verdict else []
    summary |= {"evidence": verdict and verdict.evidence, "stability": verdict and verdict.stability}
    return summary | {"alternatives": alternatives, "segments": list(map(asdict, description.segments))}


def _sweep_summary(sweep: Any) -> dict[str, Any]:
    summary = {name: getattr(sweep, name) for name in ("best_k", "runner_up", "reason", "at_edge")}
    return summary | {"ks": sweep.ks.tolist(), "scores": {name: own.tolist() for name, own in sweep.scores.items()}}


def _score_lines(sweep: Any, chosen: int) -> list[str]:
    figures = {name: format_alike(sweep.scores[name].tolist()) for name in _SHOWN_SCORES if name in sweep.scores}
    table = [
        [f"{k}{' *' * (k == chosen)}", *(column[at] for column in figures.values())]
        for at, k in enumerate(sweep.ks.tolist())
        if len(sweep.ks) <= 30 or at < 10 or abs(k - chosen) <= 5
    ]
    return format_table([["k", *figures], *table])


def _verdict_lines(verdict: Verdict, description: Description, sweep: Any) -> list[str]:
    """Say how sure the split is, and put it beside its alternatives."""
    k, shares = description.k, [each.share for each in description.segments]
    splits = [(f"{k} *", verdict.stability, shares)] * (k > 1)
    for other, stability in verdict.alternatives:
        splits.append((str(other), stability, list((sizes := np.bincount(sweep.labels(other))) / sizes.sum())))
    columns = [(name, f"{s:.2f}", format_share(max(own)), format_share(min(own))) for name, s, own in splits]
    table = zip(("segments", "stability", "largest", "smallest"), *columns, strict=True)
    return [verdict.headline(k), verdict.reason, *(format_table(table) if splits else [])]


def _segment_lines(description: Description) -> list[str]:
    segments, lines = description.segments, []
    outcomes = [outcome_line(measure, [*segments, description.overall]) for measure in description.measures]
    for at, each in enumerate(segments):
        if each.segment < _SHOWN_SEGMENTS:
            figures = [f"{format_rows(each.size)} ({format_share(each.share)})"]
            figures += [f"{line.column} {line.figures[at]}" for line in outcomes]
            figures += [f"{each.n_unusual:,} unusual"] * (each.segment != NOISE)
            lines += [f"Segment {each.segment}: {each.name}. {', '.join(figures)}", f"  {'; '.join(each.traits)}"]
            lines += [f"  > {printable(example, _EXAMPLE_LENGTH)}" for example in each.examples]
    n_hidden = description.k - _SHOWN_SEGMENTS
    return lines + [f"... and {n_hidden:,} smaller segments"] * (n_hidden > 0)


def _comparison_lines(description: Description) -> list[str]:
    across = [*description.segments[:_SEGMENTS_ACROSS], description.overall]
    lines = [outcome_line(measure, across) for measure in description.measures]
    lines += comparison_lines(across, description.spreads)[:_SHOWN_LINES]
    table = [[": ".join(filter(None, (line.column, line.label))), *line.figures] for line in lines]
    return ["", *format_table([["segment", *(each.segment for each in across[:-1]), "all"], *table])] if table else []
