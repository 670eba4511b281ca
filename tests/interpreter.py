"""Patches to Triton's interpreter, which runs the GPU kernels where there is no GPU."""

import dataclasses
from functools import cache


@cache
def adjust_interpreter():
    """Spares it jobs that take most of its time and change no result, and mends two faults."""
    import triton.language as tl
    from triton.runtime import interpreter

    # Outside its debug mode, it works out whether each integer sum overflows and drops the answer.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # It swaps in its own language at every call of a helper, where once in a launch is enough.
    swap_language, swapped = interpreter._patch_lang, set()

    def swap_once(function):
        if tl.core.is_builtin(tl.load):  # a launch begins
            swapped.clear()
        if function.__module__ in swapped:
            return None
        swapped.add(function.__module__)
        return swap_language(function)

    interpreter._patch_lang = swap_once

    # It compares shapes through layers of constants, also for the usual two blocks that are alike.
    semantic = interpreter.interpreter_semantic
    broadcast = semantic.broadcast_impl_value

    def broadcast_if_unlike(left, right):
        are_blocks = left.type.is_block() and right.type.is_block()
        if are_blocks and left.type.shape.values == right.type.shape.values:
            return left, right
        return broadcast(left, right)

    semantic.broadcast_impl_value = broadcast_if_unlike

    _remember_types(tl, interpreter)
    _skip_promotion_of_equal_types(tl, semantic)

    # It would multiply bfloat16 factors as the integers in which it keeps them.
    multiply = builder.create_dot

    def widened(factor):
        if factor.dtype.scalar != tl.bfloat16:
            return factor
        bits = factor.data.astype("uint32") << 16
        return interpreter.TensorHandle(bits.view("float32"), tl.float32)

    builder.create_dot = lambda left, right, *rest: multiply(widened(left), widened(right), *rest)

    # In Triton 3.6 it makes a loop's bound with int(array), which recent NumPy refuses.
    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_item(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_item


def _remember_types(tl, interpreter):
    """It works out the same few types, shapes and sizes anew for every intermediate value."""
    block_init, tensor_init, np_dtype = (
        tl.block_type.__init__,
        tl.tensor.__init__,
        interpreter._get_np_dtype,
    )
    blocks, tensors, np_dtypes = {}, {}, {}

    def init_block(self, element_ty, shape):
        sizes = [getattr(size, "value", size) for size in getattr(shape, "values", shape)]
        if (key := (element_ty.name, *sizes)) not in blocks:
            block_init(self, element_ty, shape)
            blocks[key] = dict(vars(self))
        vars(self).update(blocks[key])

    def init_tensor(self, handle, type):
        if type.name not in tensors:
            tensor_init(self, handle, type)
            tensors[type.name] = vars(self) | {"handle": None}
        vars(self).update(tensors[type.name], handle=handle)

    def known_np_dtype(type):
        if type.name not in np_dtypes:
            np_dtypes[type.name] = np_dtype(type)
        return np_dtypes[type.name]

    tl.block_type.__init__, tl.tensor.__init__ = init_block, init_tensor
    interpreter._get_np_dtype = known_np_dtype


def _skip_promotion_of_equal_types(tl, semantic):
    """Operands of one shape and one of these types need neither a cast nor a broadcast."""
    never_promoted = {"fp32", "fp64", "int32", "int64"}

    def shortened(check, count):
        def check_if_unlike(*arguments, **options):
            first, *others = operands = arguments[:count]
            is_plain = isinstance(first, tl.tensor) and first.dtype.name in never_promoted
            # `_remember_types` gives equal types one object.
            if is_plain and all(getattr(other, "type", None) is first.type for other in others):
                return operands
            return check(*arguments, **options)

        return check_if_unlike

    for name, count in (("binary_op_type_checking_impl", 2), ("ternary_op_type_checking_impl", 3)):
        if hasattr(semantic, name):
            setattr(semantic, name, shortened(getattr(semantic, name), count))
