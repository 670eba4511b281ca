"""Stands in for pointnet2_ops.

Points are [B, N, 3] and features [B, C, N]. Indices are int32, and count within each cloud.
"""

from pointcarlo.dropin.missing import missing_names

from . import pointnet2_modules, pointnet2_utils

__version__ = "3.0.0"
__all__ = ["pointnet2_modules", "pointnet2_utils"]
__getattr__ = missing_names(__name__)
