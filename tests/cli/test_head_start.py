import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from pointcarlo.cli import head_start


@pytest.fixture
def driver(monkeypatch):
    """Stands in for CUDA's library, in a process that has yet to import torch."""
    driver = mock.Mock(**{"cuInit.return_value": 0, "cuDeviceGet.return_value": 0})
    monkeypatch.setenv("CUDA_MODULE_LOADING", "LAZY")
    monkeypatch.setattr(head_start, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(head_start.ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    return driver


@pytest.fixture(autouse=True)
def hashing(monkeypatch):
    cache = pytest.importorskip("triton.runtime.cache")
    monkeypatch.setattr(cache, "triton_key", mock.Mock(side_effect=OSError))
    return cache.triton_key


@pytest.mark.parametrize(("device", "number"), [(None, 0), ("cuda", 0), ("cuda:3", 3)])
def test_the_gpu_that_is_asked_for_is_woken(driver, hashing, device, number):
    head_start.wake_gpu(device)
    assert driver.cuDeviceGet.call_args.args[1] == number
    assert driver.cuDevicePrimaryCtxRetain.call_count == hashing.call_count == 1


@pytest.mark.parametrize("device", ["cpu", "gpu", "cuda:x"])
def test_no_other_device_wakes_a_gpu(driver, device):
    head_start.wake_gpu(device)
    assert not driver.mock_calls


def test_a_driver_without_a_gpu_is_left_alone(driver):
    driver.cuInit.return_value = 100
    head_start.wake_gpu(None)
    assert driver.mock_calls == [mock.call.cuInit(0)]
