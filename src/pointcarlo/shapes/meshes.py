"""Points spread over a mesh by area."""

from typing import NamedTuple

import numpy as np


class MeshSample(NamedTuple):
    points: np.ndarray
    normals: np.ndarray
    """Those of the faces, by the right-hand rule."""
    vertices: np.ndarray
    """For each point, the corner of its face that weighs most, whose fields it takes."""


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator
) -> MeshSample | None:
    """Draws points on the faces. Returns None if they have no area."""
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    if not areas.sum() > 0:
        return None
    chosen = rng.choice(len(faces), count, p=areas / areas.sum())
    weights = rng.dirichlet(np.ones(3), count)
    return MeshSample(
        np.einsum("nc,ncx->nx", weights, corners[chosen]),
        normals[chosen] / areas[chosen, None],
        faces[chosen, weights.argmax(axis=1)],
    )
