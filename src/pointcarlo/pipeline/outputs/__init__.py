"""What becomes of the blocks that have been through the steps.

These modules import torch only inside functions, since `--help` reads their options.
"""
