"""`gpuclust predict`."""

import argparse
from collections import Counter

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, default_output, like_before
from gpuclust._cli.terminal import aligned, show
from gpuclust.segmentation._model_files import load_model

_SHOWN = 40


def run(args: argparse.Namespace) -> None:
    destination = args.out or default_output(args.file)
    check_outputs([args.model, args.file], [destination])
    with atomic_outputs(destination) as (out,):
        model = load_model(args.model)
        model.estimator.backend = backend_of(args)
        rows = like_before(args.file, args, model.preparation)
        answers = model.answers(rows)
        rows.write(out, answers)
    name, column = next(iter(answers.items()))
    counts = {str(answer): count for answer, count in sorted(Counter(column.tolist()).items())}
    summary = {"rows": len(column), "counts": counts, "written": [str(destination)]}
    lines = aligned([[name, "rows"], *([answer, f"{count:,}"] for answer, count in list(counts.items())[:_SHOWN])])
    if "unusual" in answers:
        summary["unusual"] = int(answers["unusual"].sum())
        lines.append(f"{summary['unusual']:,} of {len(column):,} rows are unusual.")
    show([*lines, f"Wrote {destination}"], summary, args.json)
