"""Keeping `torch.compile` out of the puts.

Traced, a put would be compiled anew for each name, shape and iteration, or fail. To mark the puts
as not to be traced from the start would load the compiler, and the mark costs more than a scalar's
put does. So a slow put is marked once the compiler is loaded, and a fast one when that meets it.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from writers.internals import never_compiled

F = TypeVar("F", bound=Callable[..., Any])

_classes: list[type] = []


def is_tracing() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def speed_up() -> None:
    """If torch is loaded, let its own function take the place of `is_tracing`."""
    if compiler := sys.modules.get("torch.compiler"):
        globals()["is_tracing"] = getattr(compiler, "is_dynamo_compiling", is_tracing)


def has_fast_puts(kind: F) -> F:
    """For a class whose ``put_scalar`` methods each begin by asking `is_tracing`."""
    _classes.append(cast(type, kind))
    return kind


def never_traced(method: F) -> F:
    marked: list[F] = []

    @wraps(method)
    def put(*arguments: Any, **options: Any) -> Any:
        # The compiler may pass over this frame, and still trace those that it calls.
        if not (is_tracing() or "torch._dynamo" in sys.modules):
            return method(*arguments, **options)
        if not marked:
            marked.append(never_compiled(method))
        return marked[0](*arguments, **options)

    return cast(F, put)


def untraced(method: F) -> F:
    """A fast put, to be run without the compiler's looking in. So are all from now on."""
    while _classes:
        kind = _classes.pop()
        for name in [name for name in vars(kind) if name.startswith("put_scalar")]:
            setattr(kind, name, never_compiled(vars(kind)[name]))
    return never_compiled(method)
