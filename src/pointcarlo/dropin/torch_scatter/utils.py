from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expands an index to the shape of `other`. A vector lies along `dim`."""
    leading = [1] * (dim % other.dim() if src.dim() == 1 else 0)
    trailing = [1] * (other.dim() - src.dim() - len(leading))
    return src.reshape(leading + list(src.shape) + trailing).expand_as(other)
