"""This module runs `gpuclust cluster`."""

import argparse
import sys
from dataclasses import asdict
from typing import Any

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, open_table, open_vectors, prepare
from gpuclust._cli.terminal import format_table, show
from gpuclust.segmentation._formatting import format_number
from gpuclust.segmentation._model_files import save_model
from gpuclust.segmentation._profiles import Profile, profile_segments
from gpuclust.segmentation._segmenting import choose_settings, find_segments
from gpuclust.segmentation._vectors import holds_vectors

_SHOWN_SEGMENTS, _SEGMENTS_ACROSS, _SHOWN_COLUMNS = 40, 8, 25
_SHOWN_SCORES = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "bic", "gap")


def run(args: argparse.Namespace) -> None:
    """Find the segments of a file, write the files that were asked for, and print a summary."""
    check_outputs([args.file], [args.out, args.report, args.model])
    with atomic_outputs(args.out, args.report, args.model) as (out, report, model):
        if report:
            # Importing it now reports a missing library before the work is done.
            from gpuclust.segmentation._report import write_report

        _show_progress("Reading")
        rows = open_vectors(args.file, args) if holds_vectors(args.file) else prepare(open_table(args.file, args), args)
        settings = choose_settings(args.method, rows.metric or args.metric, args.seed, backend_of(args))
        _show_progress("Clustering")
        found = find_segments(rows, settings, args.k, with_sweep=bool(report))
        segments, overall = profile_segments(rows.columns, found.outputs)
        _show_progress("Writing")
        if out:
            rows.write(out, found.outputs)
        if report:
            write_report(report, args.file.name, rows, settings, found, segments, overall)
        if model:
            save_model(model, found.model)
        _show_progress("")

    sweep, written = found.sweep, [str(path) for path in (args.out, args.report, args.model) if path]
    summary = {
        "rows": len(rows.matrix),
        "method": settings.method,
        "metric": settings.metric,
        "backend": found.fitted.backend_,
    }
    summary |= {"k": len(segments), "columns": rows.decisions, "sweep": sweep and _sweep_summary(sweep)}
    lines = [
        f"{len(rows.matrix):,} rows, clustered by {settings.method} ({settings.metric}) on {found.fitted.backend_}"
    ]
    lines += [f"  {note}" for note in rows.notes()]
    if sweep and not isinstance(args.k, int):
        lines += ["", *_sweep_lines(sweep)]
    lines += [
        "",
        *_segment_lines(segments, overall),
        *([""] if written else []),
        *(f"Wrote {path}" for path in written),
    ]
    show(lines, summary | {"segments": list(map(asdict, segments)), "written": written}, args.json)


def _show_progress(name: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{name and name + '...':<20}\r", end="", file=sys.stderr, flush=True)


def _sweep_summary(sweep: Any) -> dict[str, Any]:
    summary = {name: getattr(sweep, name) for name in ("best_k", "runner_up", "reason", "at_edge")}
    return summary | {
        "ks": sweep.ks.tolist(),
        "scores": {name: values.tolist() for name, values in sweep.scores.items()},
    }


def _sweep_lines(sweep: Any) -> list[str]:
    names = [name for name in _SHOWN_SCORES if name in sweep.scores]
    table = [
        [f"{k}{' *' * (k == sweep.best_k)}", *(format_number(sweep.scores[name][at]) for name in names)]
        for at, k in enumerate(sweep.ks.tolist())
        if len(sweep.ks) <= 30 or at < 10 or abs(k - sweep.best_k) <= 5
    ]
    runner_up = f" The runner-up is k={sweep.runner_up}." if sweep.runner_up and sweep.best_k > 1 else ""
    return [*format_table([["k", *names], *table]), "", sweep.reason + runner_up]


def _segment_lines(segments: list[Profile], overall: Profile) -> list[str]:
    lines = [
        f"Segment {each.segment}: {each.size:,} rows ({each.share:.0%}), {each.n_unusual:,} unusual"
        + (f". {'; '.join(each.traits)}" if each.traits else "")
        for each in segments[:_SHOWN_SEGMENTS]
    ]
    if len(segments) > _SHOWN_SEGMENTS:
        lines.append(f"... and {len(segments) - _SHOWN_SEGMENTS:,} smaller segments")
    across = [*segments[:_SEGMENTS_ACROSS], overall]
    medians = [
        [name, *(format_number(each.medians[name]) for each in across)]
        for name in list(overall.medians)[:_SHOWN_COLUMNS]
    ]
    heading = ["median", *(each.segment for each in across[:-1]), "all"]
    return [*lines, "", *format_table([heading, *medians])] if medians else lines
