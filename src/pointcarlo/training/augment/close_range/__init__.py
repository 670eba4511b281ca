"""The kind `close-range`: a wholly simulated scene, scanned from the ground or from a drone.

An airborne scan has few echoes on stems and walls, so these views cannot be made from one.
"""
