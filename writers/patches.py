"""Every name of another library that this one replaces while a run is open.

What `writers.patch` changes is in ``adapters/patching.py``, and lasts.

These others belong to one object or one step, and go with it:

- the handlers of signals: ``signals.py``
- `log` of a W&B run that we log to, and so `wandb.log`: ``backends/wandb/session.py``
- under the `wandb` drop-in, `define_metric`, `alert` and `finish` of a W&B run, and its calls to
  its service: ``adapters/wandb/tap.py``
- `storage`, which Lightning's stand-in for a logger gains for good: ``adapters/lightning.py``
- three methods of a trainer that is attached: ``detectron2/trainer/attachment.py``
- `inference_on_dataset`, while errors are analysed: ``detectron2/trainer/errors/switch.py``
- two `clear_` methods of a storage of detectron2's: ``detectron2/trainer/storages.py``
- the hooks of a watched model and of optimisers: ``events/watch/model.py``
"""

import builtins
import functools
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

_patched: dict[tuple[Any, str], tuple[Any, Any]] = {}  # for each place: the original, and ours
_training_listeners: list[dict[str, Callable[..., None]]] = []

leaves_folders_to_trainers = False  # under `patch`, detectron2's will open the run
before_saves: list[Callable[[], object]] = []
event_listeners: list[Callable[[str, Any], None]] = []
exit_codes: list[BaseException] = []  # the `SystemExit` that ends the process, once it does


def _patch(places: list[tuple[Any, str]], make: Callable[[Any], Any]) -> None:
    if places[0] not in _patched and hasattr(*places[0]):
        ours = make(original := getattr(*places[0]))
        for place in places:
            _patched[place] = original, ours
            setattr(*place, ours)


def undo() -> None:
    before_saves.clear()
    event_listeners.clear()
    _undo(_patched.keys() - (_places_of_training() if _training_listeners else ()))


def _undo(places: Iterable[tuple[Any, str]]) -> None:
    """One that another library has wrapped since stays, and only passes calls on."""
    for place in _patched.keys() & places:
        original, ours = _patched.pop(place)
        if getattr(*place) is ours:
            setattr(*place, original)


def flush_before_saves(flush: Callable[[], object]) -> None:
    """For a script that was written for another logger, and so never flushes at a checkpoint."""

    def wrap(save: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(save)
        def flush_and_save(obj: object, f: Any, *arguments: Any, **options: Any) -> None:
            for each in [] if isinstance(f, io.BytesIO) else list(before_saves):  # as in a pickle
                each()
            save(obj, f, *arguments, **options)

        return flush_and_save

    before_saves.append(flush)
    if torch := sys.modules.get("torch"):  # in both places, so that it can be pickled
        _patch([(torch, "save"), (torch.serialization, "save")], wrap)


def hear_of_events(listener: Callable[[str, Any], None]) -> None:
    """Of each that a stock writer adds for TensorBoard, and its folder."""

    def wrap(add: Callable[..., None]) -> Callable[..., None]:
        def add_event(writer: Any, event: Any) -> None:
            add(writer, event)
            for each in list(event_listeners):
                each(str(writer.get_logdir()), event)

        return add_event

    event_listeners.append(listener)
    for name in ("tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer"):
        if module := sys.modules.get(name):  # W&B has put a subclass in the stock class's place
            kinds = [each for each in module.EventFileWriter.__mro__ if "add_event" in vars(each)]
            _patch([(kinds[-1], "add_event")], wrap)


@contextmanager
def hearing_of_training(**own: Callable[..., None]) -> Iterator[None]:
    """Of `backward`, and of a `GradScaler`'s `scale` and `update`: ``before_`` or ``after_`` each.

    No hook of torch's or of a trainer's comes between the first and the clipping of gradients.
    """
    _training_listeners.append(own)
    for place in _places_of_training():
        _patch([place], functools.partial(_telling_of, place[1]))
    try:
        yield
    finally:
        _training_listeners.remove(own)
        _undo(() if _training_listeners else _places_of_training())


def _places_of_training() -> list[tuple[Any, str]]:
    torch = sys.modules["torch"]
    base = torch.cuda.amp.GradScaler.__mro__[-2]  # in later releases, that of `torch.amp`
    scalers = [
        (kind, name) for kind in (base, *base.__subclasses__()) for name in ("scale", "update")
    ]
    return [(torch.autograd, "backward"), *(each for each in scalers if each[1] in vars(each[0]))]


def _telling_of(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Of the outermost calls: activation checkpointing nests `backward`, on any thread."""
    depth = 0

    def tell(event: str, arguments: tuple[Any, ...]) -> None:
        for each in [] if depth else list(_training_listeners):
            if event in each:
                each[event](*arguments[:1])

    @functools.wraps(function)
    def call_and_tell(*arguments: Any, **options: Any) -> Any:
        nonlocal depth
        tell(f"before_{name}", arguments)
        depth += 1
        try:
            result = function(*arguments, **options)
        finally:
            depth -= 1
        tell(f"after_{name}", arguments)
        return result

    return call_and_tell


class _Exit(SystemExit):
    """Python tells no exit handler the exit code, but asks for it as the process ends.

    That is the only time at which no other Python code is running on the thread.
    """

    def __getattribute__(self, name: str) -> Any:
        if name == "code" and sys._getframe().f_back is None:  # noqa: SLF001
            exit_codes.append(SystemExit(*self.args).with_traceback(vars(self).get("place")))
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return SystemExit, self.args


_Exit.__name__ = _Exit.__qualname__ = "SystemExit"
_Exit.__module__ = "builtins"


def note_exit_codes() -> None:
    def wrap(leave: Callable[..., None]) -> Callable[..., None]:
        def exit(*arguments: Any, **options: Any) -> None:
            try:
                leave(*arguments, **options)
            except SystemExit as error:
                if type(error) is not SystemExit or not error.code:
                    raise
                code = error.code
            else:
                return
            caller, ours = sys._getframe(1), _Exit(code)  # noqa: SLF001
            vars(ours)["place"] = TracebackType(None, caller, caller.f_lasti, caller.f_lineno)
            raise ours

        return exit

    for place in [(sys, "exit"), (builtins, "exit"), (builtins, "quit")]:
        if place[0] is sys or not hasattr(sys, "ps1"):  # a prompt shows the others' own text
            _patch([place], wrap)
