"""The steps that a block goes through. Each adds or changes columns.

Their modules import torch only inside functions, since `--help` reads their options.
"""

from pointcarlo.pipeline.steps.base import Step
from pointcarlo.pipeline.steps.bridges import Bridges
from pointcarlo.pipeline.steps.buildings import Buildings
from pointcarlo.pipeline.steps.clutter import Clutter
from pointcarlo.pipeline.steps.decode import Decode
from pointcarlo.pipeline.steps.heights import Heights
from pointcarlo.pipeline.steps.keep import Keep
from pointcarlo.pipeline.steps.network import SceneNetwork, ShapeNetwork
from pointcarlo.pipeline.steps.noise import Noise
from pointcarlo.pipeline.steps.outdoors import OutdoorCheck
from pointcarlo.pipeline.steps.returns import ReturnCheck
from pointcarlo.pipeline.steps.terrain import Terrain
from pointcarlo.pipeline.steps.vegetation import Vegetation
from pointcarlo.pipeline.steps.water import Water
from pointcarlo.pipeline.steps.wires import Wires

# In the order in which they run.
STEPS: tuple[type[Step], ...] = (
    OutdoorCheck,
    ReturnCheck,
    ShapeNetwork,
    SceneNetwork,
    Decode,
    Keep,
    Terrain,
    Water,
    Bridges,
    Wires,
    Buildings,
    Clutter,
    Noise,
    Heights,
    Vegetation,
)
