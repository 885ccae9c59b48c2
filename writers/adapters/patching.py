"""`patch`: having other libraries' loggers log through this one. It imports none of them."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def patch() -> None:
    """Make a framework that creates its own logger log through this library::

        import writers

        writers.patch()

    From then on torch's and tensorboardX's `SummaryWriter`, `wandb.init`, detectron2's trainers and
    default writers, and Hugging Face's `Trainer` each give a run with a record. It lasts as long as
    the process. ``writers run`` calls it in each Python process of its command.
    """
    if not any(isinstance(each, _AfterImport) for each in sys.meta_path):
        sys.meta_path.insert(0, _AfterImport())
        for name in _PATCHES.keys() & sys.modules.keys():
            _PATCHES[name](sys.modules[name])


class _AfterImport:
    def __init__(self) -> None:
        self._seeking: set[str] = set()

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in _PATCHES or name in self._seeking:
            return None
        self._seeking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._seeking.discard(name)
        if spec and (run := getattr(spec.loader, "exec_module", None)):

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    with suppress(AttributeError):  # a module of the user's own has the name
                        _PATCHES[name](module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign, union-attr]
        return spec


def _ours(name: str) -> Any:
    """At first use, since that module may be the one that is importing theirs."""
    return importlib.import_module(f"writers.{name}")


def _wrap(owner: Any, name: str, call: Callable[..., Any]) -> None:
    """`call` takes the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return call(original, *arguments, **options)

    wrapper.unpatched = original  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


def _summary_writer(module: Any, adapter: str) -> None:
    """By its constructor, so that a name imported earlier and a subclass are changed too."""
    theirs = module.SummaryWriter

    @functools.cache
    def made_ours(kind: Any) -> Any:
        ours = _ours(f"adapters.{adapter}").SummaryWriter
        if kind is theirs or issubclass(kind, _ours("adapters.summary_writer").SummaryWriter):
            return ours if kind is theirs else kind
        names = {"__module__": kind.__module__, "__reduce_ex__": lambda e, _: _reduced(kind, e)}
        return type(kind)(kind.__name__, (kind, ours), names)

    def new(kind: Any, *arguments: Any, **options: Any) -> Any:
        is_special = bool(options.get("comet_config")) or not options.get("write_to_disk", True)
        # W&B reads a stock writer's files, and the run of `wandb.init` hears of its events.
        is_special |= bool(getattr(sys.modules.get("wandb"), "patched", {}).get("tensorboard"))
        return object.__new__(kind if is_special else made_ours(kind))

    def dispatch(original: Any, writer: Any, *arguments: Any, **options: Any) -> Any:
        """A subclass may call its base class by name."""
        ours = _ours(f"adapters.{adapter}").SummaryWriter
        own = getattr(ours, original.__name__) if isinstance(writer, ours) else original
        return (original if hasattr(own, "unpatched") else own)(writer, *arguments, **options)

    theirs.__new__ = staticmethod(new)
    for name in list(vars(theirs)):
        if name.startswith("add_") or name in ("__init__", "flush", "close"):
            _wrap(theirs, name, dispatch)


def _reduced(kind: Any, writer: Any) -> tuple[Any, ...]:
    return _remade, (kind,), writer.__getstate__()


def _remade(kind: Any) -> Any:
    return kind.__new__(kind)


def _wandb(module: Any) -> None:
    _wrap(
        module, "init", lambda _, *given, **named: _ours("adapters.wandb.start").start(given, named)
    )


def _detectron2(engine: Any) -> None:
    state: dict[str, Any] = {}
    _ours("patches").leaves_folders_to_trainers = True

    def default_setup(original: Any, cfg: Any, args: Any) -> None:
        _ours("config.folders").localise(cfg, bool(getattr(args, "resume", False)))
        state["cfg"] = cfg
        original(cfg, args)

    def make_a_trainer(original: Any, trainer: Any) -> None:
        state["has_a_trainer"] = True
        original(trainer)

    def train(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
        ours = _ours("detectron2.trainer.attachment")
        cfg = getattr(trainer, "cfg", state.get("cfg"))
        if cfg is not None and not ours.attachment_of(trainer):
            ours.attach(trainer, cfg)
            if theirs := sys.modules.get("writers.adapters.summary_writer"):
                theirs.let_go_of(_ours("config.settings").Settings(cfg).output_dir or "")
        return original(trainer, *arguments, **options)

    def default_writers(original: Any, output_dir: str, max_iter: int | None = None) -> Any:
        """For a loop with no trainer. A trainer's are retired when it is attached."""
        if state.get("has_a_trainer"):
            return original(output_dir, max_iter)
        cfg = _ours("config.forms").as_mapping(state.get("cfg")) | {"OUTPUT_DIR": output_dir}
        cfg["SOLVER"] = cfg.get("SOLVER", {}) | {"MAX_ITER": max_iter}
        writers = _ours("detectron2.trainer.forms").build_writers(cfg)
        for each in writers:
            if isinstance(each, _ours("detectron2.writers").RecordWriter):
                _ours("patches").flush_before_saves(lambda own=each: (own.write(), own.flush()))
        return writers

    _wrap(engine.TrainerBase, "__init__", make_a_trainer)
    _wrap(engine.TrainerBase, "train", train)
    for call in (default_setup, default_writers):
        _wrap(engine.defaults, call.__name__, call)
        setattr(engine, call.__name__, getattr(engine.defaults, call.__name__))


def _hugging_face(module: Any) -> None:
    """Its own callback starts a folder at each resume, and by default there is none."""

    def add_ours(original: Any, trainer: Any, *arguments: Any, **options: Any) -> None:
        original(trainer, *arguments, **options)
        ours, callbacks = _ours("adapters.transformers").WritersCallback, trainer.callback_handler
        if not any(isinstance(each, ours) for each in callbacks.callbacks):
            kinds = {type(each).__name__: each for each in callbacks.callbacks}
            backends, cfg = ["record"], {}
            if board := kinds.get("TensorBoardCallback"):
                trainer.remove_callback(board)
                given = getattr(board, "logging_dir", None) or getattr(
                    trainer.args, "logging_dir", ""
                )
                usual = os.path.join(trainer.args.output_dir, "runs", "")
                is_named = given and not given.startswith(usual)
                folder = os.path.abspath(given) if is_named else "runs"
                backends, cfg = (
                    ["tensorboard", "record"],
                    {"WRITERS": {"TENSORBOARD": {"SUBFOLDER": folder}}},
                )
            trainer.add_callback(ours(backends=backends, cfg=cfg or None))

    _wrap(module.Trainer, "__init__", add_ours)


def _lightning(module: Any) -> None:
    """A resume gets a new version's folder. That starts with the history of the checkpoint's."""

    def fit(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
        path = options.get("ckpt_path") or [*arguments[4:], None][0]
        with _ours("adapters.summary_writer").resuming_from(path):
            return original(trainer, *arguments, **options)

    _wrap(module.Trainer, "fit", fit)


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch.utils.tensorboard.writer": functools.partial(_summary_writer, adapter="summary_writer"),
    "tensorboardX.writer": functools.partial(_summary_writer, adapter="tensorboard_x"),
    "wandb": _wandb,
    "detectron2.engine": _detectron2,
    "transformers.trainer": _hugging_face,
    "lightning.pytorch.trainer.trainer": _lightning,
    "pytorch_lightning.trainer.trainer": _lightning,
}
