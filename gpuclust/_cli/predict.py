"""This module runs `gpuclust predict`."""

import argparse
from collections import Counter

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, default_output, reading_options
from gpuclust._cli.terminal import format_table, progress, show
from gpuclust.segmentation._rows import prepare_new_rows
from gpuclust.segmentation._saving import load

_SHOWN = 40


def run(args: argparse.Namespace) -> None:
    """Apply a saved model to a file, write the predictions, and print their counts."""
    destination = args.out or default_output(args.file)
    check_outputs([args.model, args.file], [destination])
    with atomic_outputs(destination) as (out,), progress(3) as start:
        start("reading")
        if (model := getattr(load(args.model), "_model", None)) is None:
            raise ValueError(f"{args.model} holds no segmentation or classifier of tables. Use it with gpuclust.load.")
        model.estimator.backend = backend_of(args)
        rows = prepare_new_rows(args.file, reading_options(args), model.preparation, model.metric)
        start("predicting")
        outputs = model.predict(rows)
        start("writing")
        rows.write(out, outputs)
    name, column = next(iter(outputs.items()))
    counts = {str(label): count for label, count in sorted(Counter(column.tolist()).items())}
    summary = {"rows": len(column), "counts": counts, "written": [str(destination)]}
    lines = format_table([[name, "rows"], *([label, f"{count:,}"] for label, count in list(counts.items())[:_SHOWN])])
    if "unusual" in outputs:
        summary["unusual"] = int(outputs["unusual"].sum())
        lines.append(f"{summary['unusual']:,} of {len(column):,} rows are unusual.")
    show([*lines, f"Wrote {destination}"], summary, args.json)
