"""This module runs `gpuclust predict`."""

import argparse
from collections import Counter

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, default_output, reading_options
from gpuclust._cli.terminal import format_table, progress, show
from gpuclust.segmentation._saving import load
from gpuclust.segmentation._text_and_vectors import new_rows_for

_SHOWN = 40


def run(args: argparse.Namespace) -> None:
    """Apply a saved model to a file, write the predictions, and print their counts."""
    destination = args.out or default_output(args.file)
    check_outputs([args.model, args.file], [destination])
    with atomic_outputs(destination) as (out,), progress(3) as start:
        start("reading")
        if (model := getattr(loaded := load(args.model), "_model", None)) is None:
            raise ValueError(f"{args.model} holds no segmentation or classifier of tables. Use it with gpuclust.load.")
        model.estimator.backend = backend_of(args)
        rows = new_rows_for(model, args.file, reading_options(args))
        start("predicting")
        outputs = model.predict(rows)
        start("writing")
        rows.write(out, outputs)
    name, column = next(iter(outputs.items()))
    counts = {str(label): count for label, count in sorted(Counter(column.tolist()).items())}
    summary = {"rows": len(column), "counts": counts, "written": [str(destination)]}
    shown = list(counts.items())[:_SHOWN]
    lines = format_table([[name, "rows"], *([label, f"{count:,}"] for label, count in shown)])
    if getattr(loaded, "_findings", None):
        names = {str(each.segment): each.name for each in loaded._findings.description.segments}
        for at, (label, _) in enumerate(shown, 1):
            lines[at] += f"  {names.get(label, 'In no segment')}"
    if "unusual" in outputs:
        summary["unusual"] = int(outputs["unusual"].sum())
        lines.append(f"{summary['unusual']:,} of {len(column):,} rows are unusual.")
    show([*lines, f"Wrote {destination}"], summary, args.json)
