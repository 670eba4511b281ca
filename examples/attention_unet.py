"""This plugin is a U-Net of transformer blocks, in which each point attends to its neighbours.

pointcarlo --plugin attention_unet.py train segment tiles/ --out run --network AttentionUNet
pointcarlo --plugin attention_unet.py predict survey/ --model run --out labelled/
"""

from itertools import pairwise

import torch
from torch import nn

import pointcarlo as pc


def dense(in_channels, out_channels):
    linear = nn.Linear(in_channels, out_channels, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(out_channels), nn.ReLU())


class Block(nn.Module):
    def __init__(self, channels, heads):
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)
        self.attention = pc.nn.NeighborAttention(channels, heads=heads)
        self.perceptron = nn.Sequential(
            dense(channels, 2 * channels), nn.Linear(2 * channels, channels)
        )

    def forward(self, features, neighbors):
        features = features + self.attention(self.norm(features), neighbors)
        return features + self.perceptron(features)


@pc.models.register
class AttentionUNet(nn.Module):
    """`train` passes `spacings` and `width`, and `--argument heads=8` sets the number of heads."""

    offsets_only = True

    def __init__(self, in_channels, num_classes, *, spacings, width=32, heads=4):
        super().__init__()
        self.spacings = spacings
        self.margin = 5 * spacings[-1]
        widths = [width, *(width + width // 2 * level for level in range(len(spacings)))]
        self.embed = dense(in_channels, width)
        self.down = nn.ModuleList(dense(*step) for step in pairwise(widths))
        self.encode = nn.ModuleList(Block(size, heads) for size in widths[1:])
        self.decode = nn.ModuleList(Block(size, heads) for size in widths[1:])
        self.mix = nn.ModuleList(dense(fine + coarse, fine) for fine, coarse in pairwise(widths))
        self.head = nn.Sequential(dense(width, width), nn.Linear(width, num_classes))

    def forward(self, features, clouds):
        levels = pc.Hierarchy(clouds, self.spacings)
        features, skips = self.embed(features), []
        for fine, spacing in enumerate(self.spacings):
            around = levels.neighbors(fine + 1, fine + 1, 2.5 * spacing)
            skips.append((features, around))
            pooled = pc.ops.aggregate(features, levels.neighbors(fine, fine + 1, spacing), "max")
            features = self.encode[fine](self.down[fine](pooled), around)
        for fine in reversed(range(len(self.spacings))):
            skip, around = skips.pop()
            features = self.decode[fine](features, around)
            features = pc.ops.interpolate(features, levels[fine + 1], levels[fine])
            features = self.mix[fine](torch.cat([features, skip], dim=1))
        return self.head(features)
