"""Stands in for flash-attn's attention within sequences of different lengths."""

from pointcarlo.dropin.missing import missing_names

from .flash_attn_interface import (
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)

__version__ = "2.7.4"
__all__ = [
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
__getattr__ = missing_names(__name__)
