"""Land and structures that few labelled surveys hold. Lengths are in metres.

They are made of the crop's own pulses, so they have a real scan's pattern and density.
"""
