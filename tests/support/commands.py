"""The `writers` command, run in this process."""

import argparse
import contextlib
import io
import json

from writers import open_run
from writers.cli import plot
from writers.cli.main import main


def writers(*words):
    """What it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([str(word) for word in words])
    return output.getvalue()


def lines_of(*words):
    """The same, with one space between columns."""
    return [" ".join(line.split()) for line in writers(*words).splitlines()]


def drawn(*words):
    """The figure of `writers plot`."""
    plot.add_arguments(parser := argparse.ArgumentParser())
    return plot.figure(parser.parse_args([*map(str, words), "-o", "a.png"]))


def metrics_json(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def record(folder, curves, **options):
    """`curves` has each name's values, by step from 0."""
    with open_run(folder, ["record"], **options) as run:
        for name, values in curves.items():
            for step, value in enumerate(values):
                run.put_scalar(name, value, cur_iter=step)
    return folder


def sweep(folder, rates=(0.1, 0.01), seeds=(1, 2, 3), steps=40):
    """The last accuracy is ``0.9 - rate + seed / 100``, and the one before it 0.02 more."""
    for rate in rates:
        for seed in seeds:
            cfg = {"SOLVER": {"BASE_LR": rate, "MAX_ITER": steps}, "SEED": seed}
            with open_run(folder / f"lr{rate}-s{seed}", ["record"], cfg=cfg) as run:
                for step in range(steps):
                    run.put_scalar("total_loss", rate + seed / (step + 1))
                    if (left := steps - 1 - step) in (0, 10):
                        run.put_scalar("val/accuracy", 0.9 - rate + seed / 100 + left / 500)
                    run.step()
    return folder
