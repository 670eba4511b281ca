"""Train PointNet++ on a folder of shapes, such as ModelNet10, and score it on the test split.

python examples/pointnet2.py modelnet10/

The files are FOLDER/<class>/<train|test>/*, and hold points on each shape's surface. A tenth of the
train split is held out to choose the best epoch. The test split is read only after that.
"""

import argparse
import copy
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

import pointcarlo as pc


def perceptron(*widths):
    steps = [
        (nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU())
        for before, after in pairwise(widths)
    ]
    return nn.Sequential(*(layer for step in steps for layer in step))


class SetAbstraction(nn.Module):
    """Picks a quarter of the points, and describes the ball around each with a small PointNet."""

    def __init__(self, radius, in_channels, *widths):
        super().__init__()
        self.radius, self.pointnet = radius, perceptron(3 + in_channels, *widths)

    def forward(self, features, clouds):
        picked = pc.ops.farthest_sample(clouds, ratio=0.25)
        centres = pc.Clouds(clouds.points[picked], clouds.batch[picked])
        near = pc.ops.knn_search(clouds, 24, centres, radius=self.radius)
        pairs = torch.cat([near.offsets() / self.radius, features.index_select(0, near.indices)], 1)
        return pc.ops.reduce_subarrays(self.pointnet(pairs), near.row_splits, "max"), centres


class PointNet2(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.fine = SetAbstraction(0.25, 3, 32, 64)
        self.coarse = SetAbstraction(0.5, 64, 128, 128)
        self.whole = perceptron(3 + 128, 256, 512)
        self.head = nn.Sequential(perceptron(512, 256), nn.Dropout(), nn.Linear(256, num_classes))

    def forward(self, shapes):
        """Maps coordinates [shapes, points, 3] to scores [shapes, classes]."""
        numbers = torch.arange(len(shapes) + 1, device=shapes.device)
        clouds = pc.Clouds.from_row_splits(shapes.flatten(0, 1), numbers * shapes.shape[1])
        features, clouds = self.coarse(*self.fine(clouds.points, clouds))
        features = self.whole(torch.cat([clouds.points, features], 1))
        splits = torch.searchsorted(clouds.batch, numbers)  # the samples are ordered by cloud
        return self.head(pc.ops.reduce_subarrays(features, splits, "max"))


def read_split(classes, split, count, device):
    """Returns `count` points of each shape, scaled into the unit ball, and each shape's class."""
    shapes, labels = [], []
    for label, folder in enumerate(classes):
        for path in sorted((folder / split).iterdir()):
            points = torch.from_numpy(pc.io.read(path).points)
            points = points[torch.randperm(max(len(points), count))[:count] % len(points)]
            points -= (points.amin(0) + points.amax(0)) / 2
            shapes.append(points / points.norm(dim=1).max())
            labels.append(label)
    return torch.stack(shapes).float().to(device), torch.tensor(labels, device=device)


def augmented(shapes):
    """Stretches and shifts the shapes. It also shuffles their points, so that others are picked."""
    stretch, shift = torch.rand(2, len(shapes), 1, 3, device=shapes.device)
    order = torch.randperm(shapes.shape[1], device=shapes.device)
    return shapes[:, order] * (0.8 + 0.4 * stretch) + (shift - 0.5) / 10


@torch.no_grad()
def scores(model, shapes):
    model.eval()
    return torch.cat([model(batch) for batch in shapes.split(128)])


def train(model, shapes, labels, epochs, batch_size):
    """Trains the model, and keeps the weights of the epoch with the lowest held-out loss."""
    order = torch.randperm(len(shapes), device=shapes.device)
    held_out, used = order.tensor_split([len(order) // 10])
    steps = max(len(used) // batch_size, 1)
    criterion = nn.CrossEntropyLoss(1 / labels.bincount(), label_smoothing=0.01)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, epochs * steps)
    lowest, best = torch.inf, None
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in used[torch.randperm(len(used))].tensor_split(steps):
            optimizer.zero_grad()
            criterion(model(augmented(shapes[batch])), labels[batch]).backward()
            optimizer.step()
            schedule.step()
        found, right = scores(model, shapes[held_out]), labels[held_out]
        loss, accuracy = criterion(found, right), (found.argmax(1) == right).float().mean()
        print(f"epoch {epoch}: held-out loss {loss:.3f}, accuracy {accuracy:.1%}")
        if loss < lowest:
            lowest, best = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    classes = sorted(path.parent for path in options.folder.glob("*/train"))
    if not classes:
        parser.error(f"{options.folder} has no folders <class>/train")

    torch.manual_seed(0)
    model = PointNet2(len(classes)).to(options.device)
    shapes, labels = read_split(classes, "train", options.points, options.device)
    train(model, shapes, labels, options.epochs, options.batch_size)
    shapes, labels = read_split(classes, "test", options.points, options.device)
    right = scores(model, shapes).argmax(1) == labels
    print(f"test accuracy: {right.float().mean():.2%} of {len(right)} shapes")


if __name__ == "__main__":
    main()
