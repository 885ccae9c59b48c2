"""From raw names to the names that one back end shows."""

from collections.abc import Callable
from itertools import chain, count

from writers.notices import Notices, describe, logger
from writers.rules import Rule


class Naming:
    """Applies the rules once per name, and never gives two series the same name.

    The first series to ask for a name gets it. A scalar and a histogram of one name are two
    series: neither dashboard can show both under it.
    """

    def __init__(
        self,
        label: str,
        rules: list[tuple[Rule, Rule]],
        make_legal: Callable[[str, str], str],
        reserved: tuple[str, ...],
    ) -> None:
        self._label = label
        self._rules = rules
        self._make_legal = make_legal
        self._ruled: dict[str, str | None] = {}
        self.known: dict[tuple[str, str], str | None] = {}
        self._owners = dict.fromkeys(reserved, "the back end itself")
        self._notices = Notices()

    def show(self, name: str, kind: str = "scalar") -> str | None:
        """The name to show, or None if the rules drop it."""
        if (name, kind) not in self.known:
            if name not in self._ruled:
                self._ruled[name] = self._apply_rules(name)
            wanted = self._ruled[name]
            self.known[name, kind] = wanted and self._claim(name, kind, wanted)
        return self.known[name, kind]

    def axis(self, name: str) -> str:
        """An axis is needed even if the rules drop its scalar."""
        return self.show(name) or self._legal(name, "scalar")

    def _apply_rules(self, name: str) -> str | None:
        try:
            operation = next((then for when, then in self._rules if when(name)), None)
            result = operation(name) if operation else name
            if result is not None and not (result and isinstance(result, str)):
                raise TypeError(f"{operation!r} returned {result!r}, not a name or None")
        except Exception as error:
            self._notices.warn_once(
                type(error), f"{self._label} keeps {name!r}, as a rule failed. {describe(error)}"
            )
            return name
        return result

    def _legal(self, name: str, kind: str) -> str:
        try:
            return self._make_legal(name, kind)
        except Exception as error:  # the back end may yet refuse this name's events
            self._notices.warn_once(
                type(error), f"{self._label} can't make {name!r} legal. {describe(error)}"
            )
            return name

    def _claim(self, name: str, kind: str, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in count(2))
        choices = (self._legal(choice, kind) for choice in chain([wanted, name], numbered))
        shown = next(choice for choice in choices if choice not in self._owners)
        self._owners[shown] = f"the {kind} {name!r}"
        if shown != (taken := self._legal(wanted, kind)):
            logger.warning(
                f"{self._label} shows the {kind} {name!r} as {shown!r}, since {taken!r} is taken "
                f"by {self._owners[taken]}."
            )
        return shown
