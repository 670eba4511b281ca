"""Draws docs/method.md's figure with the library's operators: python scripts/draw_method.py"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import pointcarlo as pc

CENTRE, RADIUS, SPACINGS = (0.5, 0.5), 0.36, (0.07, 0.21)
GREY, BLUE, RED = "#c9ccd1", "#2a6fc9", "#e2583e"

torch.manual_seed(3)
points = torch.rand(2200, 3) * torch.tensor([1, 1, 0])
points = points[torch.rand(2200) < 0.08 + 0.92 * torch.sigmoid(16 * (0.42 - points[:, 0]))]
clouds = pc.Clouds(points)
near = pc.ops.radius_search(clouds, RADIUS, pc.Clouds(torch.tensor([[*CENTRE, 0]])))
inside = points[near.indices, :2].T
weights = pc.ops.pair_weights(near, "normalized")
levels = pc.Hierarchy(clouds, SPACINGS)

figure = Figure(figsize=(10.5, 4), layout="constrained")
ball, weighed, sampled = panels = figure.subplots(1, 3)
for axes in panels:
    axes.scatter(*points[:, :2].T, s=5, color=GREY, linewidths=0)
    axes.set(aspect="equal", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
for axes, areas in ((ball, 9), (weighed, 3600 * weights)):
    axes.scatter(*inside, s=areas, color=BLUE, linewidths=0)
    axes.add_patch(Circle(CENTRE, RADIUS, fill=False, color="0.2"))
    axes.scatter(*CENTRE, s=60, color=RED, edgecolors="white", zorder=3)
ball.annotate("", (CENTRE[0] + RADIUS, CENTRE[1]), CENTRE, arrowprops={"arrowstyle": "->"})
ball.text(CENTRE[0] + RADIUS / 2, CENTRE[1] + 0.015, "r", size=13, style="italic")
sampled.scatter(*levels[1].points[:, :2].T, s=16, color=BLUE, linewidths=0)
sampled.scatter(*levels[2].points[:, :2].T, s=90, facecolors="none", edgecolors=RED, linewidths=1.6)

ball.set(title="Neighbours", xlabel="Every point closer than r to the query (red)")
weighed.set(title="Pair weights", xlabel="Dot area: 1 / density, so both halves count")
sampled.set(title="Poisson-disk levels", xlabel="Level 0 grey, level 1 blue, level 2 ringed")
figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "method.png", dpi=100)

dense = inside[0] < CENTRE[0]
print(f"left half: {dense.float().mean():.0%} of points, {weights[dense].sum():.0%} of weight")
