"""The cuts that one writer has been given and has not started on, within a bound on memory.

Past the bound, a cut that the record holds is let go, and read back when its turn comes. Without
a healthy record the oldest media are dropped, and only then the oldest scalars.
"""

from collections import deque

from writers.events.cut import Cut


class Slot:
    """One cut's place in the queue. It stays when the cut is let go."""

    __slots__ = ("cut", "shelf")

    def __init__(self, cut: Cut) -> None:
        self.cut: Cut | None = cut
        self.shelf = cut.shelf


class Backlog:
    """Not thread-safe: `Delivery` holds its lock."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.dropped_media = 0
        self.dropped_steps: tuple[int, int] | None = None
        self._in_memory: deque[Slot] = deque()
        self._with_media: deque[Slot] = deque()

    def add(self, cut: Cut) -> Slot:
        slot = Slot(cut)
        self.nbytes += cut.nbytes
        self._in_memory.append(slot)
        if cut.media:
            self._with_media.append(slot)
        return slot

    def take(self, slot: Slot) -> Cut | None:
        """Remove a slot's cut, if it is still in memory. Slots are taken oldest first."""
        cut, slot.cut = slot.cut, None
        self.nbytes -= cut.nbytes if cut else 0
        for queue in (self._in_memory, self._with_media):
            while queue and queue[0].cut is None:
                queue.popleft()
        return cut

    def let_go_of_recorded(self, max_bytes: int) -> None:
        while self.nbytes > max_bytes and self._in_memory[0].shelf.load:
            self.take(self._in_memory[0])

    def drop_oldest(self, max_bytes: int) -> bool:
        """Say whether anything was dropped. The newest cut stays, however large."""
        before = self.nbytes
        while self.nbytes > max_bytes and len(self._in_memory) > 1:
            if self._with_media and self._with_media[0] is not self._in_memory[-1]:
                slot = self._with_media.popleft()
                if slot.cut:
                    self.dropped_media += len(slot.cut.media)
                    self.nbytes -= slot.cut.media_bytes
                    slot.cut = slot.cut.without_media()
                continue
            newest = self._in_memory[-1].cut
            if newest and self.nbytes - newest.media_bytes <= max_bytes:
                break
            if cut := self.take(self._in_memory[0]):
                self.dropped_steps = ((self.dropped_steps or (cut.step,))[0], cut.step)
        return self.nbytes < before
