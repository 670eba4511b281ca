import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and sample files, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("POINTCARLO_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real data: set POINTCARLO_TEST_DATA to its folder")
    return folder
