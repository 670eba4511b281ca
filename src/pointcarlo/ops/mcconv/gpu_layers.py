"""Half of a block's layer in one lane's registers.

A layer is a tuple of the lane's four units, and a unit is a tuple of its weights, then its bias.
Eight inputs are ordered the lane's own four first, then its partner's.
"""

import triton.language as tl

from pointcarlo.ops.runtime.gpu import WARP, helper

LANES = tl.constexpr(WARP)
UNITS = tl.constexpr(4)
SPILLED = tl.constexpr(4 * 9 * WARP)  # values of a warp's last layer


@helper
def _weight_place(
    part: tl.tensor, unit: tl.constexpr, place: tl.constexpr, INPUTS: tl.constexpr
) -> tl.tensor:
    column = place if INPUTS == 3 else place ^ part % 2 * UNITS
    return (part * UNITS + unit) * INPUTS + column


@helper
def _load_layer(
    matrix: tl.tensor, bias: tl.tensor, part: tl.tensor, INPUTS: tl.constexpr
) -> tl.tuple:
    layer = ()
    for unit in tl.static_range(UNITS):
        values = ()
        for place in tl.static_range(INPUTS):
            values += (tl.load(matrix + _weight_place(part, unit, place, INPUTS)),)
        values += (tl.load(bias + part * UNITS + unit),)
        layer += (values,)
    return layer


@helper
def load_all(mlp: tl.tuple, part: tl.tensor) -> tl.tuple:
    w1, b1, w2, b2, w3, b3 = mlp
    return _load_layer(w1, b1, part, 3), _load_layer(w2, b2, part, 8), _load_layer(w3, b3, part, 8)


@helper
def store(
    matrix: tl.tensor, units: tl.tensor, part: tl.tensor, layer: tl.tuple, mask: tl.tensor
) -> None:
    INPUTS: tl.constexpr = len(layer[0]) - 1
    for unit in tl.static_range(UNITS):
        for place in tl.static_range(INPUTS):
            tl.store(matrix + _weight_place(part, unit, place, INPUTS), layer[unit][place], mask)
        tl.store(matrix + units * INPUTS + part * UNITS + unit, layer[unit][INPUTS], mask)


@helper
def _spilled(spill: tl.tensor, unit: tl.constexpr, place: tl.constexpr) -> tl.tensor:
    """Where a lane keeps a value of a layer with eight inputs, for which it has no register."""
    return spill + (unit * 9 + place) * LANES + tl.arange(0, LANES)


@helper
def clear_spilled(spill: tl.tensor) -> None:
    for unit in tl.static_range(UNITS):
        for place in tl.static_range(9):
            tl.store(_spilled(spill, unit, place), 0.0)


@helper
def add_to_spilled(spill: tl.tensor, factors: tl.tuple, layer: tl.tuple) -> None:
    """Atomics need no wait for a load. An address has one writer, so their order is fixed."""
    for unit in tl.static_range(UNITS):
        for place in tl.static_range(9):
            term = factors[unit] * layer[unit][place]
            tl.atomic_add(_spilled(spill, unit, place), term, sem="relaxed")


@helper
def load_spilled(spill: tl.tensor) -> tl.tuple:
    layer = ()
    for unit in tl.static_range(UNITS):
        values = ()
        for place in tl.static_range(9):
            values += (tl.load(_spilled(spill, unit, place), volatile=True),)
        layer += (values,)
    return layer


@helper
def zeros(COUNT: tl.constexpr) -> tl.tuple:
    values = ()
    for _ in tl.static_range(COUNT):
        values += (tl.zeros([LANES], tl.float32),)
    return values


@helper
def zero_layer(INPUTS: tl.constexpr) -> tl.tuple:
    unit = zeros(INPUTS + 1)
    return unit, unit, unit, unit


@helper
def dense(layer: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    outputs = ()
    for unit in tl.static_range(UNITS):
        total = layer[unit][len(inputs)]
        for place in tl.static_range(len(inputs)):
            total = tl.fma(layer[unit][place], inputs[place], total)
        outputs += (total,)
    return outputs


@helper
def hidden(layer: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    """All eight outputs of a layer, after ReLU."""
    own, outputs = dense(layer, inputs), ()
    for unit in tl.static_range(UNITS):
        outputs += (tl.maximum(own[unit], 0.0, tl.PropagateNan.ALL),)
    for unit in tl.static_range(UNITS):
        outputs += (_from_partner(outputs[unit]),)
    return outputs


@helper
def _from_partner(value: tl.tensor) -> tl.tensor:
    return tl.gather(value, tl.arange(0, LANES) ^ 1, 0)


@helper
def products(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@helper
def add_products(sums: tl.tuple, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    added = ()
    for unit in tl.static_range(UNITS):
        added += (tl.fma(a[unit], b[unit], sums[unit]),)
    return added


@helper
def add_gradient(grads: tl.tuple, grad: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    layer = ()
    for unit in tl.static_range(UNITS):
        values = ()
        for place in tl.static_range(len(inputs)):
            values += (tl.fma(grad[unit], inputs[place], grads[unit][place]),)
        values += (grads[unit][len(inputs)] + grad[unit],)
        layer += (values,)
    return layer


@helper
def contract(layer: tl.tuple, moments: tl.tuple) -> tl.tuple:
    """The weighted sum of a layer's outputs, from that of its inputs and of the weights alone."""
    outputs = ()
    for unit in tl.static_range(UNITS):
        total = layer[unit][0] * moments[unit][0]
        for place in tl.static_range(1, len(layer[0])):
            total = tl.fma(layer[unit][place], moments[unit][place], total)
        outputs += (total,)
    return outputs


@helper
def input_gradient(layer: tl.tuple, grad: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    """The gradient of the lane's own four inputs, before their ReLU. Both lanes contribute."""
    outputs = ()
    for place in tl.static_range(UNITS):
        total = layer[0][UNITS + place] * grad[0]
        for unit in tl.static_range(1, UNITS):
            total = tl.fma(layer[unit][UNITS + place], grad[unit], total)
        total = _from_partner(total)
        for unit in tl.static_range(UNITS):
            total = tl.fma(layer[unit][place], grad[unit], total)
        outputs += (tl.where(inputs[place] > 0, total, 0.0),)
    return outputs
