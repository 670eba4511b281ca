"""The arrays that `spconv.utils.Point2VoxelCPU3d` takes and returns."""

from dataclasses import dataclass

import numpy as np

from pointcarlo.dropin.missing import missing_names

__getattr__ = missing_names(__name__)


@dataclass
class Tensor:
    array: np.ndarray

    def numpy(self) -> np.ndarray:
        return self.array.copy()

    def numpy_view(self) -> np.ndarray:
        return self.array


def from_numpy(array: np.ndarray) -> Tensor:
    return Tensor(array)
