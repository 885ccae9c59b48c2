"""What a back end already has."""

from collections import Counter


class Held(dict[str, int]):
    """The newest iteration of each shown name, and how many points it has there."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def note(self, name: str, step: int) -> None:
        newest = self.get(name)
        if newest is None or step > newest:
            self[name], self.counts[name] = step, 1
        elif step == newest:
            self.counts[name] += 1
