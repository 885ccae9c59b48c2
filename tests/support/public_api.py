"""What users can reach: the public modules, and the classes of what they are handed."""

import tempfile

import writers

MODULES = [
    "writers",
    "writers.engine",
    "writers.engine.hooks",
    "writers.frontends",
    "writers.frontends.wandb",
    "writers.registry",
    "writers.testing",
    "writers.integrations.accelerate",
    "writers.integrations.lightning",
    "writers.integrations.mmengine",
    "writers.integrations.transformers",
    "writers.integrations.detectron2",
]


def members(kind):
    """The public names that this library gives a class, in it or in a base class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("writers")]
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_")})


def returned_classes():
    """Those of the objects that users are handed, and never make."""
    batches = []

    class Keeper(writers.Backend):
        def write(self, batch):
            batches.append(batch)

    with tempfile.TemporaryDirectory() as folder:
        with writers.open_run(folder, ["record", Keeper()]) as storage:
            storage.put_scalar("x", 1)
            storage.put_text("text", "")
        handed = {"open_run": storage, "history": storage.history("x"), "batch": batches[0]}
        handed |= {"media": batches[0].media[0], "read_run": writers.read_run(folder)}
    return {name: type(value) for name, value in handed.items()}
