"""This plugin is a U-Net of kernel point convolutions, after Thomas et al. (2019).

pointcarlo --plugin kpconv_unet.py train segment tiles/ --out run --network KPConvUNet
pointcarlo --plugin kpconv_unet.py predict survey/ --model run --out labelled/
"""

from itertools import pairwise

import torch
from torch import nn

import pointcarlo as pc


def dense(in_channels, out_channels):
    linear = nn.Linear(in_channels, out_channels, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(out_channels), nn.ReLU())


class Convolution(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        # The paper uses a sum, but an average does not grow with the scan's density.
        self.conv = pc.nn.KPConv(in_channels, out_channels, weighting="average")
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, features, neighbors):
        return self.norm(self.conv(features, neighbors)).relu()


@pc.models.register
class KPConvUNet(nn.Module):
    """`train` passes `spacings` and `width`. `--argument depth=2` gives each level two blocks."""

    offsets_only = True
    cuda_graphs = True  # it does the same for every batch, so training may replay it

    def __init__(self, in_channels, num_classes, *, spacings, width=32, depth=1):
        super().__init__()
        self.spacings = spacings
        self.margin = 5 * spacings[-1]
        widths = [width // 2 * (level + 1) for level in range(len(spacings) + 1)]
        self.embed = dense(in_channels, widths[0])
        self.down = nn.ModuleList(Convolution(*step) for step in pairwise(widths))
        self.within = nn.ModuleList(
            nn.ModuleList(Convolution(size, size) for _ in range(depth)) for size in widths[1:]
        )
        self.up = nn.ModuleList(Convolution(coarse, fine) for fine, coarse in pairwise(widths))
        self.mix = nn.ModuleList(dense(2 * size, size) for size in widths[:-1])
        self.head = nn.Sequential(dense(widths[0], width), nn.Linear(width, num_classes))

    def forward(self, features, clouds):
        levels = pc.Hierarchy(clouds, self.spacings)
        features, skips = self.embed(features), []
        for fine, spacing in enumerate(self.spacings):
            skips.append(features)
            features = self.down[fine](features, levels.neighbors(fine, fine + 1, 2 * spacing))
            around = levels.neighbors(fine + 1, fine + 1, 2.5 * spacing)
            for block in self.within[fine]:
                features = features + block(features, around)
        for fine, spacing in reversed(list(enumerate(self.spacings))):
            features = self.up[fine](features, levels.neighbors(fine + 1, fine, 2 * spacing))
            features = self.mix[fine](torch.cat([features, skips.pop()], dim=1))
        return self.head(features)
