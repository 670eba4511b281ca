"""Stands in for the one part of spconv's helper package that its users call."""

from pointcarlo.dropin.missing import missing_names

__getattr__ = missing_names(__name__)
