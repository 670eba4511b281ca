import torch
from torch import Tensor

from pointcarlo.ops.basisconv.kernel_points import REACH, are_kernel_points
from pointcarlo.ops.conv.reference import with_gradients, with_offset_gradients
from pointcarlo.ops.conv.rows import Rows, pair_offsets

CHANNEL_MULTIPLE = 1
BASES_LAST = False  # whether a slab's row is [channels, bases], and not [bases, channels]
SLAB_BYTES = 2**62
FUSED_BYTES = 0  # up to this size of a float32 matrix, `project_and_mix` needs no slab


def project(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> None:
    """Fills `slab` with each visited row's sum of `weight * outer(basis(offset), features[j])`."""
    slab.copy_(_projections(rows, weights, features, basis, visits))


def project_back(
    rows: Rows, weights: Tensor, grad_out: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> Tensor:
    """As `project`, on a slab that holds the projections' gradient. Returns that of the basis."""
    projections, grad_basis = with_gradients(
        lambda leaves: _projections(rows, weights, grad_out, leaves[0], visits), [basis], slab
    )
    slab.copy_(projections)
    return grad_basis


def add_gradients(
    rows: Rows,
    features: Tensor,
    basis: Tensor,
    visits: slice | None,
    slab: Tensor,
    pair_grads: Tensor,
) -> None:
    """Adds to the visited rows' pairs, from a slab that holds the projections' gradient."""
    row, offsets = pair_offsets(rows, basis.dtype)
    if visits is not None:
        whole = slab.new_zeros(rows.count, slab.shape[1])
        slab = whole.index_copy_(0, rows.order[visits].long(), slab)
    factors = (slab[row].unflatten(1, (basis.shape[1], -1)) * features[rows.indices, None]).sum(2)
    pair_grads += with_offset_gradients(lambda u: evaluate(u, basis), offsets, factors)


def evaluate(offsets: Tensor, basis: Tensor) -> Tensor:
    """[E, bases]."""
    if not are_kernel_points(basis):
        return torch.nn.functional.gelu(offsets @ basis[:3] + basis[3])
    squares = (offsets[:, :, None] - basis).square().sum(1)
    at_tip = squares == 0  # where every derivative counts as 0
    return (1 - squares.masked_fill(at_tip, 1).sqrt().masked_fill(at_tip, 0) / REACH).relu()


def _projections(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None
) -> Tensor:
    row, offsets = pair_offsets(rows, weights.dtype)
    bases = weights[:, None] * evaluate(offsets, basis)
    terms = (bases[:, :, None] * features[rows.indices, None, :]).flatten(1)
    sums = terms.new_zeros(rows.count, terms.shape[1]).index_add(0, row, terms)
    return sums if visits is None else sums[rows.order[visits]]


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    return matrix.index_select(0, rows)


def mix(rows: Rows, visits: slice | None, slab: Tensor, matrix: Tensor, out: Tensor) -> None:
    """Sets the visited rows of `out` to `slab @ matrix.T`."""
    # Every product here names its `out`, which keeps autocast away from it.
    if visits is None and out.dtype == slab.dtype:
        torch.mm(slab, matrix.T, out=out)
        return
    product = torch.mm(slab, matrix.T, out=slab.new_empty(len(slab), len(matrix)))
    if visits is None:
        out.copy_(product)
    else:
        out.index_copy_(0, rows.order[visits].long(), product.to(out.dtype))


def unmix(rows: Rows, visits: slice | None, visited: Tensor, matrix: Tensor, slab: Tensor) -> None:
    """Fills `slab` with `visited @ matrix`, at least in the rows that have pairs."""
    torch.mm(visited, matrix, out=slab)


def mixing_gradient(rows: Rows, visits: slice | None, visited: Tensor, slab: Tensor) -> Tensor:
    """`visited.T @ slab`, in at least float32."""
    product = torch.mm(visited.T, slab, out=slab.new_empty(visited.shape[1], slab.shape[1]))
    return product.to(torch.promote_types(slab.dtype, torch.float32))
