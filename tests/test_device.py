import pytest
import torch

from pointcarlo import device


def fail(device):
    raise RuntimeError("Python.h: No such file\nand more")


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (device, "find_spec", lambda name: None, "Triton is not installed"),
        (device.shutil, "which", lambda name: None, "C compiler"),
        (torch.cuda, "get_device_capability", lambda device: (6, 1), "too old"),
        (device, "_try_a_kernel", fail, "Python.h"),
    ],
)
def test_a_gpu_that_cannot_run_the_kernels_gives_way_unless_it_is_named(
    monkeypatch, caplog, owner, name, value, cause
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    for each in ((device, "find_spec"), (device.shutil, "which"), (device, "_try_a_kernel")):
        monkeypatch.setattr(*each, lambda _: True)
    assert device.pick_device(None).type == "cuda"
    monkeypatch.setattr(owner, name, value)
    if name == "which":
        assert device.pick_device(None).type == "cuda", "cached kernels need no compiler"
        monkeypatch.setattr(device, "_try_a_kernel", fail)
    assert device.pick_device(None).type == "cpu"
    assert cause in caplog.text
    with pytest.raises(ValueError, match=cause):
        device.pick_device("cuda")


def test_under_torchrun_a_process_tries_its_own_gpu(monkeypatch):
    tried = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(device, "find_spec", lambda name: True)
    monkeypatch.setattr(device, "_try_a_kernel", tried.append)
    assert (str(device.pick_device(None)), [*map(str, tried)]) == ("cuda", ["cuda:3"])
