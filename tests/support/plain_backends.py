"""Back ends as a third party would write them, each with a reader."""

import json

from tests.support.readers import Shown
from writers import Backend


class AppendOnly(Backend):
    """Says what it holds, and can't rewind, like W&B."""

    takes_media = False
    file_name = "append-only.jsonl"

    def __init__(self, folder):
        self.path = folder / self.file_name

    @classmethod
    def read(cls, folder):
        return Shown([(name, step, value) for name, step, _, value in cls(folder).points()])

    def points(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [point for line in lines if line.endswith("]]") for point in json.loads(line)]

    def write(self, batch):
        points = [
            (name, row.step, row.iteration, value)
            for row in batch.rows
            for name, value in zip(row.names, row.values, strict=True)
        ]
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"\n{json.dumps(points)}".encode())

    def held(self):
        return [tuple(point[:3]) for point in self.points()]


class Rewinding(AppendOnly):
    file_name = "rewinding.jsonl"

    def rewind(self, points):
        kept = [point for point in self.points() if tuple(point[:3]) not in points]
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(kept))
        draft.replace(self.path)


class InMemory(Backend):
    def __init__(self):
        self.scalars, self.media = [], []

    def write(self, batch):
        self.scalars += batch.scalars
        self.media += batch.media
