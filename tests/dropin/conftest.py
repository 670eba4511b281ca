import os
import sys
from importlib import import_module
from unittest import mock

import pytest

from pointcarlo import dropin
from pointcarlo.dropin.installer import PACKAGES


@pytest.fixture
def stand_in(monkeypatch):
    """Imports a stand-in by the original's name, and leaves no trace of it for other tests."""

    def load(name):
        dropin.install(name.partition(".")[0])
        return import_module(name)

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] in PACKAGES]
        return {name: sys.modules.pop(name) for name in names}

    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr("pointcarlo.dropin.installer._finder.replaced", set())
    real = take_out()
    with mock.patch.dict(os.environ):
        yield load
    take_out()
    sys.modules.update(real)
