"""A writer that is made by hand, around a back end that keeps what it is given."""

import threading

from writers import Backend
from writers.detectron2.shell import Shell, bind_backend


class Collector(Shell):
    def __init__(self, window_size=20, rules=None):
        self.scalars, self.media = [], []
        self.gate = threading.Event()
        self.gate.set()
        backend = Backend()
        backend.write = self.take
        bind_backend(self, lambda: backend, window_size, rules, None)

    def take(self, batch):
        self.gate.wait()
        self.scalars += batch.scalars
        self.media += batch.media
