"""A precision-recall curve at even thresholds from 0 to 1, encoded as JSON."""

import json
import math
from typing import Any

import numpy as np

from writers.checks import whole_number
from writers.events.media.base import Content, Info
from writers.events.snapshots import Snapshot

FIELDS = ("tp", "fp", "tn", "fn", "precision", "recall")  # in TensorBoard's order
_MAX_THRESHOLDS = 10_000


class PRCurve(Content):
    kind, suffix = "pr_curve", ".json"

    def __init__(self, labels: Any, scores: Any, num_thresholds: int) -> None:
        self._count = whole_number("num_thresholds", num_thresholds, 2)
        if self._count > _MAX_THRESHOLDS:
            raise ValueError(
                f"{self._count:,} thresholds are over the limit of {_MAX_THRESHOLDS:,}"
            )
        pair = Snapshot(labels), Snapshot(scores)
        if math.prod(pair[0].shape) != math.prod(pair[1].shape):
            raise ValueError(
                f"needs a score for each label, not {pair[1].shape} for {pair[0].shape}"
            )
        super().__init__(*pair)

    def encode(self) -> tuple[bytes, Info] | None:
        labels, scores = (part.numpy().ravel().astype(np.float64) for part in self.snapshots)
        if not np.isin(labels, (0, 1)).all():
            self.warn("labels", "has labels other than 0 and 1; those above 0 count as positive")
        if not (finite := np.isfinite(scores)).all():
            self.warn("finite", "has non-finite scores, which are left out")
        positive, scores = labels[finite] > 0, scores[finite]
        if not scores.size:
            return None
        if (low := scores.min()) < 0 or scores.max() > 1:
            self.warn(
                "range", f"has scores from {low:.4g} to {scores.max():.4g}; they are rescaled"
            )
            scores = (scores - low) / (np.ptp(scores) or 1)
        reached = (scores * (self._count - 1)).astype(int)  # the highest threshold that it passes
        tp, fp = (
            np.bincount(reached[side], minlength=self._count)[::-1].cumsum()[::-1]
            for side in (positive, ~positive)
        )
        precision, recall = tp / np.maximum(tp + fp, 1), tp / max(tp[0], 1)
        curves = (tp, fp, fp[0] - fp, tp[0] - tp, precision, recall)
        return json.dumps(dict(zip(FIELDS, (c.tolist() for c in curves), strict=True))).encode(), {}
