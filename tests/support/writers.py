"""A back end that keeps what it is given, as a user would write one."""

import threading

from writers import BackgroundWriter


class Collector(BackgroundWriter):
    def __init__(self, *arguments, **options):
        self.scalars, self.media = [], []
        self.gate = threading.Event()
        self.gate.set()
        super().__init__(*arguments, **options)

    def write_batch(self, batch):
        self.gate.wait()
        self.scalars += batch.scalars
        self.media += batch.media
