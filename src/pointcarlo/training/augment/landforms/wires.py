"""The kind `wires`: a power line, with conductors of class 14 on poles of class 1."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import OTHER, WIRE, Context, echoes, joined, log_uniform
from pointcarlo.training.augment.landforms import surface

_PYLON_SHARE = 0.25


def add(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    along, across = frame.into(crop.points)
    scale = rng.uniform(2.5, 5) if rng.random() < _PYLON_SHARE else 1
    height, span, arm = (scale * rng.uniform((6.5, 25, 0.3), (12, 60, 1.6))).tolist()
    rows = np.flatnonzero((np.abs(across) < arm + 0.5) & context.returns.is_first(crop.values))
    if len(rows) < 2:
        return crop
    rows = rows[along[rows].argsort()]
    along, across, z = along[rows], across[rows], crop.points[rows, 2]
    poles = np.arange(along[0] - rng.uniform(0, span), along[-1] + span, span)
    feet = np.interp(poles, along, surface.ground_heights(crop)[rows])
    phase = (along - poles[0]) / span % 1
    line = np.interp(along, poles, feet) + height * (1 - rng.uniform(0.1, 1) * phase * (1 - phase))

    # A wire gives an echo to each pulse whose footprint it crosses.
    footprint, scatter, parts = log_uniform(rng, 0.03, 0.25), rng.uniform(0.01, 0.08), []
    for tier in range(rng.integers(1, 4)):
        wire = line - tier * height * rng.uniform(0.07, 0.14)
        count = int(rng.integers(1, 5))
        for offset in np.linspace(-arm, arm, count) * (count > 1):
            hit = np.flatnonzero((np.abs(across - offset) < footprint) & (wire > z + 0.5))
            heights = wire[hit] + rng.normal(0, scatter, len(hit))
            points = frame.out_of(along[hit], across[hit], heights)
            parts.append(echoes(crop, rows[hit], points, WIRE))
    for pole, foot in zip(poles, feet, strict=True):
        hit = np.flatnonzero(np.abs(along - pole) < 0.3 * scale)
        shares = np.where(np.abs(across[hit]) < 0.3 * scale, rng.uniform(0.2, 1, len(hit)), 1)
        points = frame.out_of(along[hit], across[hit], foot + height * shares)
        parts.append(echoes(crop, rows[hit], points, OTHER))
    for part in parts:
        known = np.flatnonzero(part.values.any(axis=1))
        context.returns.set(part.values, known, 1, 1 + (rng.random(len(known)) < 0.85))
    return joined(crop, *parts)
