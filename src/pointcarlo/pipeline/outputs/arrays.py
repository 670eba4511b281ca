"""The output that keeps a file's results in memory, in the order of its points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.classes import UNLABELLED
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.outputs.base import Output, Sink
from pointcarlo.pipeline.results import Prediction
from pointcarlo.survey.scene import WITHHELD

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.files import Sites
    from pointcarlo.survey.site import Block

# Each column's attribute in a `Prediction`.
_ATTRIBUTES = {"label": "labels", "value": "values", "normal": "normals", "embedding": "embeddings"}
# What a point has in these columns if it is not labelled. In any other, it has NaN.
_MISSING = {"label": UNLABELLED, "confidence": 0, "embedding": 0}
_DTYPES = {"label": np.int32}


@dataclass
class Arrays(Output):
    embeddings: bool = option(
        kinds.SWITCH,
        "Also return each point's embedding, which is the input of the network's last linear "
        "layer.",
        False,
        changes_output=False,
    )

    def configure(self, plan: Plan) -> None:
        plan.needed.update(plan.task.columns)
        if self.embeddings:
            plan.extra_fields["embedding"] = None

    def open(self, file: Path, plan: Plan, files: Sites) -> ArraySink:
        return ArraySink(plan, dict.fromkeys([*plan.task.columns, *plan.extra_fields]))


class ArraySink(Sink):
    """Gathers columns into one array each. A column without a type becomes int32 or float32."""

    def __init__(self, plan: Plan, dtypes: Mapping[str, Any]) -> None:
        self.dtypes = {**dtypes, **plan.task.dtypes(plan.config)}
        self.arrays: dict[str, np.ndarray] = {}
        self._whole: dict[str, Any] = {}

    def begin(self, site: Any) -> None:
        self.labelled = np.zeros(site.count, bool)

    def add(self, block: Block) -> None:
        rows = block["row"]
        self.labelled[rows] = block["file_label"] != WITHHELD
        for name in self.dtypes.keys() & block.columns.keys():
            if block[name].size:
                self.array(name, block[name].shape[1:])[rows] = block[name]
        self._whole |= block.whole

    def array(self, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        if name not in self.arrays:
            dtype = self.dtypes[name] or _DTYPES.get(name, np.float32)
            # Zeros take no memory until they are written.
            array = self.arrays[name] = np.zeros((len(self.labelled), *shape), dtype)
            if name not in _MISSING:
                array.fill(np.nan)
        return self.arrays[name]

    def prediction(self) -> Prediction:
        widths = {"normal": (3,), "embedding": (0,)}
        found: dict[str, Any] = {
            name: self.array(name, widths.get(name, ())) for name in self.dtypes
        }
        if "label" in found:
            found["label"][~self.labelled] = UNLABELLED
        named = {_ATTRIBUTES.get(name, name): v for name, v in (found | self._whole).items()}
        return Prediction(labelled=self.labelled, **named)
