"""Ready-made networks, each of which is called as `network(features, clouds)`.

Those whose names start with MC are from "Monte Carlo Convolution for Learning on Non-Uniformly
Sampled Point Clouds" (Hermosilla, Ritschel, Vázquez, Vinacua and Ropinski, 2018).
"""

from pointcarlo.models.classification import MCClass, MCClassH, MCClassS
from pointcarlo.models.encoder import Encoder
from pointcarlo.models.normals import MCNorm, MCNormS
from pointcarlo.models.registry import register
from pointcarlo.models.segmentation import MCSeg, MCSegScanNet
from pointcarlo.models.unet import UNet
from pointcarlo.public import publish

__all__ = [
    "Encoder",
    "MCClass",
    "MCClassH",
    "MCClassS",
    "MCNorm",
    "MCNormS",
    "MCSeg",
    "MCSegScanNet",
    "UNet",
    "register",
]
publish(globals())
