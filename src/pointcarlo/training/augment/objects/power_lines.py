"""The shapes of power lines. A line runs along x, and consists of straight members."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pointcarlo.training.augment.context import log_uniform, pick, uniform

# The length of the straight pieces that make up a sagging wire.
_PIECE = 6.0
_CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


class Support(NamedTuple):
    """A pole or a tower, with its foot at the origin."""

    members: np.ndarray
    """The ends [members, 2, 3] of its straight parts."""
    hangers: np.ndarray
    """The y and z [wires, 2] at which it holds each wire."""
    span: float
    """The distance to the next support."""
    sag: float
    is_lattice: bool = False


def pole(rng: np.random.Generator) -> Support:
    """Returns a pole of a distribution line, with crossarms or with wires one above another."""
    height, arm = uniform(rng, 6.5, 15), uniform(rng, 0.3, 1.4)
    members, hangers, z = [[(0.0, 0.0, 0.0), (0.0, 0.0, height)]], [], height
    for _ in range(pick(rng, (0.25, 0.5, 0.25))):
        members.append([(0, -arm, z), (0, arm, z)])
        hangers += [(y, z + 0.2) for y in np.linspace(-arm, arm, rng.integers(2, 5)).tolist()]
        z -= uniform(rng, 0.7, 1.8)
    for _ in range(rng.integers(0 if hangers else 1, 5)):
        hangers.append((uniform(rng, -0.2, 0.2), max(z, 4.5)))
        z -= uniform(rng, 0.25, 1.2)
    span = height * uniform(rng, 2.5, 7)
    return Support(np.array(members), np.array(hangers), span, span * uniform(rng, 0.005, 0.025))


def tower(rng: np.random.Generator) -> Support:
    """Returns a transmission tower, with its insulators, bundled conductors and earth wires."""
    height = uniform(rng, 18, 60)
    form = pick(rng, (0.42, 0.3, 0.14, 0.14))
    if form >= 2:
        height = 8 + 0.45 * height
    members, tips, peaks = (_lattice, _waisted, _monopole, _portal)[form](height, rng)
    drop, splay = height * uniform(rng, 0.03, 0.11), uniform(rng, 0.4, 0.8) * (rng.random() < 0.3)
    members += [
        np.array([[(0, y + side * splay * drop, z), (0, y, z - drop)] for side in (-1, 1)])
        for y, z in tips
    ]
    bundle = 0.23 * _CORNERS[: (1, 2, 4)[pick(rng, (0.55, 0.3, 0.15))]]
    hangers = (np.array(tips)[:, None] - (0, drop) + bundle - bundle.mean(axis=0)).reshape(-1, 2)
    if rng.random() < 0.7:
        hangers = np.r_[hangers, peaks]
    sag = (hangers[:, 1].min() - 5) * uniform(rng, 0.15, 0.85)
    return Support(np.concatenate(members), hangers, height * uniform(rng, 5, 10), sag, form < 2)


def mast(rng: np.random.Generator) -> Support:
    """Returns a lattice mast that holds no wires."""
    height = uniform(rng, 18, 60)
    members = _truss((0, 0, 0), (0, 0, height), height * uniform(rng, 0.02, 0.08), 0.5, 12)
    return Support(members, np.empty((0, 2)), 1000, 0, is_lattice=True)


def string(
    support: Support,
    first: float,
    reach: float,
    ground_at: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the members of the supports and the wires, up to `reach`.

    One support stands at `first`.
    """
    count = math.ceil((reach + abs(first)) / support.span)
    places = first + support.span * np.arange(-count, count + 1)
    feet = np.stack([places, np.zeros_like(places), ground_at(places)], axis=1)
    supports = support.members + feet[np.abs(places) < reach, None, None]

    step = support.span / math.ceil(support.span / _PIECE)
    x = first + step * np.arange((-reach - first) // step, (reach - first) // step + 2)
    phase = (x - first) / support.span % 1
    sags = support.sag * rng.uniform(0.9, 1.1) * np.ones((len(support.hangers), 1))
    sags *= 1 + 0.2 * np.sin(support.hangers[:, 1:] * uniform(rng, 0, 3))
    z = np.interp(x, places, feet[:, 2]) + support.hangers[:, 1:] - 4 * sags * phase * (1 - phase)
    knots = np.stack(np.broadcast_arrays(x, support.hangers[:, :1], z), axis=2)
    wires = np.stack([knots[:, :-1], knots[:, 1:]], axis=2)
    return supports.reshape(-1, 2, 3), wires.reshape(-1, 2, 3)


# A tower's members, the y and z of its arms' tips, and those of its earth wires.
_Design = tuple[list[np.ndarray], list[tuple[float, float]], list[tuple[float, float]]]


def _lattice(height: float, rng: np.random.Generator) -> _Design:
    """Returns one tapering body, with one to three pairs of arms."""
    levels, gap = 1 + pick(rng, (0.15, 0.35, 0.5)), height * uniform(rng, 0.11, 0.17)
    lowest, neck = height - (levels - 0.3) * gap, height * uniform(rng, 0.018, 0.04)
    members = [
        _truss((0, 0, 0), (0, 0, lowest), height * uniform(rng, 0.06, 0.12), neck, 5),
        _truss((0, 0, lowest), (0, 0, height), neck, 0.3 * neck, 2 * levels + 1),
    ]
    tips = []
    for level in range(levels):
        z, arm = lowest + level * gap, height * uniform(rng, 0.1, 0.2 + 0.15 / levels)
        for y in (-arm, arm):
            members.append(_truss((0, 0, z + neck / 2), (0, y, z), 0.8 * neck, 0.1, 3))
            tips += [(y, z), (y / 2, z)] if arm > 0.25 * height else [(y, z)]
    return members, tips, [(0, height)]


def _waisted(height: float, rng: np.random.Generator) -> _Design:
    """Returns a fork that carries a beam.

    It stands on a body, or on one point between guy wires.
    """
    beam, arm = 0.9 * height, height * uniform(rng, 0.2, 0.42)
    fork, thickness = arm * uniform(rng, 0.4, 0.6), height * uniform(rng, 0.012, 0.028)
    members = [_truss((0, -arm, beam), (0, arm, beam), thickness, thickness, 10)]
    if rng.random() < 0.7:
        waist, neck = height * uniform(rng, 0.4, 0.65), height * uniform(rng, 0.03, 0.07)
        members.append(_truss((0, 0, 0), (0, 0, waist), neck * uniform(rng, 1.5, 3), neck, 4))
    else:
        waist, neck = 0, thickness
        guys = [[(0, y * fork, beam), (0.4 * x * beam, 0.4 * y * beam, 0)] for x, y in _CORNERS]
        members.append(np.array(guys))
    for y in (-fork, fork):
        members.append(_truss((0, 0, waist), (0, y, beam), neck, thickness, 6))
        members.append(_truss((0, y, beam), (0, 1.2 * y, height), thickness, 0.1, 2))
    tips = [(y, beam - thickness) for y in (-0.9 * arm, 0, 0.9 * arm)]
    return members, tips, [(-1.2 * fork, height), (1.2 * fork, height)]


def _monopole(height: float, rng: np.random.Generator) -> _Design:
    gap, arm = height * uniform(rng, 0.09, 0.15), uniform(rng, 1.5, 4.5)
    sides = (-1, 1) if rng.random() < 0.6 else (1,)
    tips = [(side * arm, height - level * gap) for level in (1, 2, 3) for side in sides]
    members = [[(0, 0, 0), (0, 0, height)], *([(0, 0, z - 0.4), (0, y, z)] for y, z in tips)]
    return [np.array(members)], tips, [(0, height)]


def _portal(height: float, rng: np.random.Generator) -> _Design:
    """Returns a tower of two legs and a crossbeam."""
    arm, beam = uniform(rng, 3, 8), height * uniform(rng, 0.85, 0.97)
    legs = [[(0, y, 0), (0, y, height)] for y in (-arm / 2, arm / 2)]
    members = np.array([*legs, [(0, -arm, beam), (0, arm, beam)]])
    return [members], [(y, beam) for y in (-arm, 0, arm)], [(-arm / 2, height), (arm / 2, height)]


def _truss(
    start: tuple[float, ...], end: tuple[float, ...], first: float, last: float, bays: int
) -> np.ndarray:
    """Returns four chords with cross braces, in the plane x = 0.

    `first` and `last` are the half widths at its ends.
    """
    axis = np.subtract(end, start)
    sides = np.array([(1, 0, 0), (0, axis[2], -axis[1])]) / [[1], [math.hypot(*axis)]]
    shares = np.linspace(0, 1, bays + 1)[:, None, None]
    square = (_CORNERS[:, :, None] * sides).sum(axis=1)
    nodes = start + shares * axis + (first + shares * (last - first)) * square
    beside = nodes[:, [1, 2, 3, 0]]
    starts = np.concatenate([nodes[:-1], nodes[:-1], beside[:-1], nodes[1:]])
    ends = np.concatenate([nodes[1:], beside[1:], nodes[1:], beside[1:]])
    return np.stack([starts, ends], axis=2).reshape(-1, 2, 3)


def street_pole(rng: np.random.Generator) -> np.ndarray:
    """Returns the members of a lamp post, a traffic light or a sign post."""
    height = log_uniform(rng, 2.5, 14)
    arm = height * uniform(rng, 0.05, 0.5) * (rng.random() < 0.7)
    corners = [(0, 0, 0), (0, 0, height), (0, arm, height + uniform(rng, 0, 0.25) * arm + 0.1)]
    return np.array([*pairwise(corners)])
