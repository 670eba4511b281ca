"""Stand-ins for compiled point-cloud packages, so that code which imports them runs unchanged.

Call `install()` before the imports, or run a script with `python -m pointcarlo.dropin train.py`.
Importing this module changes nothing.
"""

from pointcarlo.dropin.installer import install

__all__ = ["install"]
