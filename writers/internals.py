"""Every private name of another library that this one uses, less those of detectron2's API.

``tests/test_internals.py`` fails when one of them goes. Each library must have been imported.

These have to stand where they are used, and that test has them too: `_get_file_writer` of torch's
`SummaryWriter`, `_init_env` and `_save_dir` of mmengine's back ends, and W&B's `_disable_meta`.
"""

# ruff: noqa: SLF001

import sys
from collections.abc import Callable
from functools import partial
from typing import Any


def handled_prefixes(paths: Any) -> list[str]:
    """Those for which an iopath `PathManager` has a handler."""
    return list(paths._path_handlers)


def is_starting_a_daemon() -> bool:
    """Whether `multiprocessing` has a daemon that is yet to start, as a loader's workers are."""
    if (process := sys.modules.get("multiprocessing.process")) is None:
        return False
    return any(each.daemon and each._popen is None for each in list(process._dangling))


# torch


def default_store() -> Any:
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


def never_compiled(function: Any) -> Any:
    import torch._dynamo

    return torch._dynamo.disable(function)


def unwrapped(model: Any, name: str) -> str:
    """A module's or a parameter's name, less what DDP, compiling and checkpointing have added."""
    parallel = sys.modules["torch"].nn.parallel
    kept, owner = [], model
    for part in name.split(".") if name else ():
        is_a_wrapper = isinstance(owner, parallel.DistributedDataParallel | parallel.DataParallel)
        if not (is_a_wrapper or part in ("_orig_mod", "_checkpoint_wrapped_module")):
            kept.append(part)
        owner = getattr(owner, "_modules", {}).get(part)
    return ".".join(kept)


def norms_of(tensors: list[Any]) -> list[Any]:
    """On a GPU, in a few kernels for all of them. They share their device and type."""
    torch = sys.modules["torch"]
    try:
        return torch._foreach_norm(tensors, 2, dtype=torch.float32)
    except (TypeError, RuntimeError):  # doubles, and halves before torch 2.4
        return torch._foreach_norm([e if e.element_size() > 2 else e.float() for e in tensors])


def divided(tensors: list[Any], numbers: list[float]) -> list[Any]:
    """With no copy of the numbers to a device."""
    return sys.modules["torch"]._foreach_div(tensors, numbers)


def is_transforming() -> bool:
    """Whether tensors may be stand-ins, as under `vmap` and `torch.export`."""
    torch = sys.modules["torch"]
    is_exporting = hasattr(torch, "compiler") and getattr(torch.compiler, "is_compiling", bool)()
    return is_exporting or getattr(torch._C, "_are_functorch_transforms_active", bool)()


def versions_of(tensors: list[Any]) -> list[int]:
    """Each one's rises with any change in place. None counts for nothing."""
    return [getattr(each, "_local_tensor", each)._version for each in tensors if each is not None]


def copies_of(tensors: list[Any]) -> list[Any]:
    return sys.modules["torch"]._foreach_mul(tensors, 1)


def subtract_from(tensors: list[Any], others: list[Any]) -> None:
    sys.modules["torch"]._foreach_sub_(tensors, others)


# Lightning


def trainer_of(module: Any) -> Any:
    """The public name raises if there is none, and may be a stand-in for Fabric."""
    return getattr(module, "_trainer", None)


def logged_step(trainer: Any) -> int:
    """The step that Lightning logs at. `global_step` counts each optimiser apart."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def loaded_step_and_epoch(trainer: Any) -> tuple[int, int] | None:
    """Of the checkpoint that the trainer has loaded, if any."""
    loaded = trainer._checkpoint_connector._loaded_checkpoint or {}
    loop = loaded.get("loops", {}).get("fit_loop", {}).get("epoch_loop.state_dict", {})
    step = loop.get("_batches_that_stepped", loaded.get("global_step"))
    return None if step is None else (step, loaded.get("epoch", 0))


# W&B


def around_finish(run: Any, before: Callable[[], None], after: Callable[[], None]) -> None:
    from wandb.sdk.wandb_run import TeardownHook, TeardownStage

    run._teardown_hooks.append(TeardownHook(before, TeardownStage.EARLY))
    run._teardown_hooks.append(TeardownHook(after, TeardownStage.LATE))


def around_the_end(run: Any, finish: Callable[..., Any], attached: Callable[[], None]) -> None:
    """`finish` gets the real call and its arguments. `attached` is called in a worker."""

    def on_attach(theirs: Callable[[], None] = run._on_attach) -> None:
        theirs()
        attached()

    vars(run)["_finish"] = partial(finish, run._finish)
    vars(run)["_on_attach"] = on_attach


def around_calls(
    run: Any, log: Callable[..., None], summarise: Callable[..., None], ask: Callable[[], None]
) -> None:
    """Stand between the run and its service, once the client has checked a call.

    Args:
        log: gets what sends a row's data and may take `flush`, the data, the step and the commit.
        summarise: gets what sends a change, and its values by their dotted keys.
        ask: is called before a question that the rows so far decide.
    """
    service = getattr(run, "_interface", None) or run._backend.interface
    send_row, send_summary = service.publish_partial_history, service.publish_summary

    def on_a_row(*given: Any, **options: Any) -> None:
        step = options.get("step") if options.get("publish_step", True) else None

        def send(data: Any, **changes: Any) -> None:
            send_row(*given[:-1], data, **options | changes)

        log(send, given[-1], step, options.get("flush"))

    def on_a_summary(*given: Any) -> None:
        changes = {".".join(map(str, each.key)): each.value for each in given[-1].update}
        summarise(partial(send_summary, *given), changes)

    def asking(theirs: Callable[[], Any]) -> Any:
        ask()
        return theirs()

    service.publish_partial_history, service.publish_summary = on_a_row, on_a_summary
    for name in {"deliver_get_summary", "deliver_history_step"} & {*dir(service)}:
        setattr(service, name, partial(asking, getattr(service, name)))


def around_config(run: Any, ours: Callable[..., None]) -> None:
    """`ours` gets what sends a change, and either `key` and `val` or `data`."""
    run.config._set_callback(_Around(ours, run.config._callback or dict))


class _Around(partial):
    """A pickle or a deep copy has only the call that it is around."""

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, self.args


def set_quietly(config: Any, values: dict[str, Any]) -> None:
    config._items.update(values)


def file_and_caption(medium: Any) -> tuple[str | None, Any]:
    return getattr(medium, "_path", None), getattr(medium, "_caption", None)


def masks_and_boxes(image: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By layer: each mask's file and each list of boxes, with the names of their classes."""
    masks, boxes = (image._masks or {}).items(), (image._boxes or {}).items()
    return (
        {k: (e._path, getattr(e, "_val", {}).get("class_labels", {})) for k, e in masks},
        {k: (e._val, e._class_labels) for k, e in boxes},
    )


def exit_code_of(run: Any) -> int | None:
    """Once it has finished."""
    return run._exit_code


def is_computed(setting: Any) -> bool:
    """Of one of `wandb.Settings` before 0.19."""
    return bool(setting._auto_hook)


# MLflow


def chosen_experiment() -> str | None:
    """The id from `mlflow.set_experiment`."""
    return sys.modules["mlflow"].tracking.fluent._active_experiment_id


def artifact_paths() -> dict[str, Any]:
    """What MLflow remembers of where each run's artifacts are."""
    from mlflow.tracking._tracking_service import client, utils

    owner: Any = utils if hasattr(utils, "_artifact_repos_cache") else client.TrackingServiceClient
    return owner._artifact_repos_cache


def importing_threads() -> set[int | None]:
    """The `ident` of each thread that is in the middle of an import."""
    references = list(sys.modules["_frozen_importlib"]._module_locks.values())
    return {lock.owner for each in references if (lock := each())}
