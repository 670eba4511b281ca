"""Work that a command starts before it imports torch, which takes seconds and only one core."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pointcarlo.cli.console import USER_ERRORS


def decode_first(inputs: list[Path]) -> ExitStack:
    """Starts to decompress the first file. What is wrong with the inputs is told later."""
    from pointcarlo.catalogue.inputs import find_inputs
    from pointcarlo.io.chunks import decoded_once

    stack = ExitStack()
    with suppress(*USER_ERRORS):
        for found in find_inputs(inputs[:1])[:1]:
            stack.enter_context(decoded_once(found.path))
    return stack


def wake_gpu(device: str | None) -> None:
    """Starts the driver, and has Triton hash its own library, each on a thread without the GIL.

    It only does early what the first kernel would do, so any failure is left for that to report.
    """
    asked = re.fullmatch(r"cuda(?::(\d{1,2}))?", device or "cuda")
    if not asked or "torch" in sys.modules:
        return
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # as torch would before it starts CUDA
    with suppress(Exception):
        driver = ctypes.CDLL("libcuda.so.1")
        # This function is private. Triton keeps its result for the rest of the process.
        from triton.runtime.cache import triton_key

        threading.Thread(
            target=_open_context, args=(driver, int(asked[1] or 0)), daemon=True
        ).start()
        threading.Thread(target=_quietly, args=(triton_key,), daemon=True).start()


def _quietly(function: Callable[[], object]) -> None:
    with suppress(Exception):
        function()


def _open_context(driver: ctypes.CDLL, number: int) -> None:
    """Opens the GPU's primary context, which torch will share. Each call returns 0 if it works."""
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    if not driver.cuInit(0) and not driver.cuDeviceGet(ctypes.byref(handle), number):
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle)
