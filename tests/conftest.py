import gc
import os
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests import trained
from tests.support import BACKENDS, using

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# PyTorch Geometric 2.8 needs TorchScript to be imported, so without that its tests are skipped.
if not hasattr(torch.jit, "script") and any(
    found.version.startswith("2.8.") for found in metadata.distributions(name="torch-geometric")
):
    sys.modules["torch_geometric"] = None

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The garbage collector would go through all that is imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _folder_of_trained_models(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    trained.folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture
def one_validation(monkeypatch):
    """At the end of a run, and not after each tenth."""
    monkeypatch.setattr("pointcarlo.training.loop._ROUNDS", 1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def run_pictures(monkeypatch):
    """They take longer than a small run's training, so are off unless a test overrides this."""
    for name in ("draw_curves", "draw_confusion"):
        monkeypatch.setattr(f"pointcarlo.training.run_folder.{name}", lambda *_: None)


@pytest.fixture(params=BACKENDS)
def device(request):
    """Runs a test on the reference, the Numba kernels and the Triton kernels."""
    with using(request.param) as device:
        yield device


@pytest.fixture(params=["cpu", "gpu"])
def kernel_device(request):
    """As `device`, for tests that compare with the reference or are too large for it."""
    with using(request.param) as device:
        yield device


@pytest.fixture(params=["cpu", "cuda"])
def real_device(request):
    """For tests that are too large for Triton's interpreter."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and sample files, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("POINTCARLO_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real data: set POINTCARLO_TEST_DATA to its folder")
    return folder


@pytest.fixture
def spare_rows(monkeypatch):
    """Products get the spare rows that they have in half precision on a GPU."""
    monkeypatch.setattr("pointcarlo.ops.runtime.products.rounds_rows", lambda *_: True)
