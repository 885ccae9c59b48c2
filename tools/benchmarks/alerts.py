"""Misses and false alarms of the spike alert, on the real losses of the two example jobs."""

import random
from pathlib import Path

import numpy as np

import writers
from writers.cli import train
from writers.events.grids import Grid
from writers.events.names import Series
from writers.read.trouble import Lookout

_CONFIGS = Path(__file__).parents[2] / "configs"
SIZES = (3, 10, 100, 1000)
_PLANTS = 100


def spikes(folder: str, config: str, steps: int, seed: int) -> dict[str, float]:
    """Each plant multiplies the loss of one random step, from the 20th on, by one of `SIZES`."""
    options = {"OUTPUT_DIR": folder, "SOLVER.MAX_ITER": steps, "TEST.EVAL_PERIOD": 0, "SEED": seed}
    words = [f"{key}={value}" for key, value in (options | {"WRITERS.BACKENDS": "record"}).items()]
    train.main(["--config-file", str(_CONFIGS / config), *words])
    losses = list(writers.read_run(folder).scalars("total_loss")["value"])
    factor, chance = writers.get_cfg().WRITERS.MONITORS.SPIKE_FACTOR, random.Random(seed)

    def alarms(values: list[float]) -> list[int]:
        lookout, steps = Lookout(factor), np.arange(len(values))
        grid = Grid((Series("total_loss"),), steps, steps, np.array(values)[:, None])
        return [each.step for each in lookout.feed(grid) if lookout.is_trouble(each)]

    result: dict[str, float] = {"false": len(alarms(losses))}
    for size in SIZES:
        places = chance.choices(range(20, steps), k=_PLANTS)
        result[str(size)] = (
            sum(at not in alarms([*losses[:at], losses[at] * size]) for at in places) / _PLANTS
        )
    return result
