"""Warnings that don't repeat. All of them go to the ``writers`` logger."""

import logging

from writers.masking import mask_text
from writers.urls import as_typed

logger = logging.getLogger("writers")


def _name_urls(record: logging.LogRecord) -> bool:
    record.msg = as_typed(record.msg)
    return True


logger.addFilter(_name_urls)


class Notices:
    """Remembers what one object has warned about."""

    def __init__(self) -> None:
        self._given: dict[object, object] = {}

    def warn_once(self, topic: object, message: str) -> None:
        claim = object()
        if self._given.setdefault(topic, claim) is claim:
            logger.warning(message)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {mask_text(str(error))}"
