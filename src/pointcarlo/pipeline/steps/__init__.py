"""The steps that a block goes through. Each adds or changes columns.

Their modules import torch only inside functions, since `--help` reads their options.
"""

from pointcarlo.pipeline.steps.airborne import AirborneCheck
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.pipeline.steps.decode import Decode
from pointcarlo.pipeline.steps.ground_check import GroundCheck
from pointcarlo.pipeline.steps.heights import Heights
from pointcarlo.pipeline.steps.keep import Keep
from pointcarlo.pipeline.steps.network import SceneNetwork, ShapeNetwork
from pointcarlo.pipeline.steps.vegetation import Vegetation

# In the order in which they run.
STEPS: tuple[type[Step], ...] = (
    AirborneCheck,
    ShapeNetwork,
    SceneNetwork,
    GroundCheck,
    Decode,
    Keep,
    Heights,
    Vegetation,
)
