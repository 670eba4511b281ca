"""Build a network from the layers, train it on evenly sampled shapes, and test it on uneven ones.

python examples/classify_shapes.py
"""

import argparse

import torch
from torch import nn

import pointcarlo as pc

KINDS = ("ball", "box", "can")


def random_shape(kind, uneven):
    """Returns points on a surface of about size 2. With `uneven`, one end is ten times sparser."""
    rays = torch.randn(700 if uneven else 400, 3)
    lengths = {
        "ball": rays.norm(dim=1),
        "box": rays.abs().amax(dim=1),
        "can": torch.maximum(rays[:, :2].norm(dim=1), rays[:, 2].abs()),
    }
    points = rays / lengths[kind][:, None]
    if uneven:
        points = points[torch.rand(len(points)) < 0.55 + 0.45 * points[:, 0]]
    return points * torch.empty(3).uniform_(0.8, 1.2)


def random_batch(size, device, uneven=False):
    labels = torch.randint(len(KINDS), (size,))
    clouds = pc.Clouds.from_list([random_shape(KINDS[label], uneven) for label in labels])
    return clouds.to(device), labels.to(device)


class Classifier(nn.Module):
    """Convolves onto two ever coarser levels, and classifies the mean feature of each cloud."""

    def __init__(self):
        super().__init__()
        self.fine = pc.nn.BasisConv(1, 16)
        self.coarse = pc.nn.BasisConv(16, 32)
        self.after_fine = nn.Sequential(nn.BatchNorm1d(16), nn.ReLU())
        self.after_coarse = nn.Sequential(nn.BatchNorm1d(32), nn.ReLU())
        self.head = nn.Linear(32, len(KINDS))

    def forward(self, clouds):
        levels = pc.Hierarchy(clouds, spacings=[0.25, 0.6])
        features = clouds.points.new_ones(len(clouds), 1)  # the geometry is the only input
        features = self.after_fine(self.fine(features, levels.neighbors(0, 1, radius=0.6)))
        features = self.after_coarse(self.coarse(features, levels.neighbors(1, 2, radius=1.2)))
        owners = levels[2].batch[:, None].expand_as(features)
        means = features.new_zeros(clouds.num_clouds, features.shape[1])
        return self.head(means.scatter_reduce(0, owners, features, "mean", include_self=False))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model = Classifier().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for _ in range(options.steps):
        clouds, labels = random_batch(12, options.device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(clouds), labels).backward()
        optimizer.step()
        schedule.step()

    model.eval()
    for sampling in ("even", "uneven"):
        clouds, labels = random_batch(150, options.device, uneven=sampling == "uneven")
        with torch.inference_mode():
            right = model(clouds).argmax(dim=1) == labels
        print(f"{sampling} sampling: {right.float().mean():.0%} of 150 new shapes right")


if __name__ == "__main__":
    main()
