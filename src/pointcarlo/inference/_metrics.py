"""The one figure by which each task's models are ranked."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Metric(NamedTuple):
    key: str
    """Its name among the scores."""
    label: str
    is_error: bool = False

    def shown(self, scores: Mapping[str, Any]) -> float:
        """In the label's unit."""
        return scores[self.key] * (1 if self.is_error else 100)

    def merit(self, scores: Mapping[str, Any]) -> float:
        return -scores[self.key] if self.is_error else scores[self.key]


METRICS = {
    "segment": Metric("mean_iou", "mIoU (%)"),
    "classify": Metric("accuracy", "accuracy (%)"),
    "parts": Metric("instance_iou", "instance mIoU (%)"),
    "normals": Metric("mean_angle", "mean angle (degrees)", is_error=True),
}
