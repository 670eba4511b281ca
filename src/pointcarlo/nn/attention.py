import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.ops.attention.api import WIDEST_HEAD, attend
from pointcarlo.ops.conv.checks import checked_features
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.structures import Neighbors


class NeighborAttention(nn.Module):
    """Multi-head attention of each point over its neighbours.

    The sources and the queries of the search must be the same points. Let u be the offset from
    query x to source j, divided by the radius, and D the number of channels in a head h. Then:

        score[x, j, h] = query(f[x])[h] @ key(f[j])[h] / sqrt(D) + [u, u²] @ position[:, h]
        out[x] = output(sum over j of  softmax_j(score) * value(f[j]))

    So each head learns where in the ball it looks, and how widely along each axis. The parameters
    are `position` [6, heads] and the four `nn.Linear` layers `query`, `key`, `value` and `output`.
    The output has no bias.

    Args:
        channels: The number of features of each point, in the input and in the output.
        heads: The number of heads, which must divide `channels`.
    """

    def __init__(self, channels: int, *, heads: int = 4) -> None:
        super().__init__()
        self.channels = channels = check.integer("channels", channels, 1)
        self.heads = check.integer("heads", heads, 1)
        if channels % self.heads or channels > self.heads * WIDEST_HEAD:
            raise ValueError(
                f"heads must divide the {channels} channels into parts of at most "
                f"{WIDEST_HEAD:,}, but it is {heads}"
            )
        self.query, self.value = nn.Linear(channels, channels), nn.Linear(channels, channels)
        self.key = nn.Linear(channels, channels, bias=False)  # the softmax would cancel one
        self.output = nn.Linear(channels, channels, bias=False)
        self.position = nn.Parameter(torch.empty(6, self.heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Starts with heads that look in different directions, and prefer near points."""
        for projection in (self.query, self.key, self.value, self.output):
            projection.reset_parameters()
        nn.init.normal_(self.position[:3])
        nn.init.constant_(self.position[3:], -1.0)

    def forward(self, features: Tensor, neighbors: Neighbors) -> Tensor:
        """Takes and returns features [points, channels]. A point with no neighbours gives 0."""
        features = checked_features(features, neighbors, self.channels, self.position)
        _check_one_cloud(neighbors)
        dtype, device = features.dtype, features.device.type
        if not torch.is_autocast_enabled(device):
            features = features.to(self.position.dtype)
        queries, keys, values = (
            projection(features).unflatten(1, (self.heads, -1))
            for projection in (self.query, self.key, self.value)
        )
        with torch.autocast(device, enabled=False):  # geometry stays in float32
            wide = summing_type(dtype)
            offsets = neighbors.offsets().to(wide) / neighbors._pair_radii().to(wide)[:, None]
            bias = torch.cat([offsets, offsets.square()], dim=1) @ self.position.to(wide)
        return self.output(attend(queries, keys, values, neighbors, bias=bias).flatten(1)).to(dtype)

    def extra_repr(self) -> str:
        return f"{self.channels}, heads={self.heads}"


def _check_one_cloud(neighbors: Neighbors) -> None:
    sources, queries = neighbors.source.points, neighbors.query.points
    if queries is sources:
        return
    problem = "neighbors must have the same points as sources and as queries, from one cloud, but"
    if len(queries) != len(sources):
        raise ValueError(f"{problem} it has {len(queries)} queries and {len(sources)} sources")
    problem += " their coordinates differ"
    same = (queries == sources).all()
    if torch.compiler.is_compiling() or (same.is_cuda and torch.cuda.is_current_stream_capturing()):
        torch._assert_async(same, problem)  # a graph cannot wait for the answer
    elif not same:
        raise ValueError(problem)
