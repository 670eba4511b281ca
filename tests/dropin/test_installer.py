import os
import subprocess
import sys
import textwrap
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

from pointcarlo import dropin
from pointcarlo.dropin.installer import PACKAGES


def write(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(code))
    return path


def python(*arguments, folder, path=""):
    paths = os.pathsep.join(filter(None, [str(path), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_importing_it_changes_nothing_and_needs_no_torch(tmp_path):
    code = """
        import sys, pointcarlo
        finders = list(sys.meta_path)
        import pointcarlo.dropin
        assert sys.meta_path == finders
        pointcarlo.dropin.install()
        assert "torch" not in sys.modules
    """
    done = python(write(tmp_path / "main.py", code), folder=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PACKAGES)
def test_a_name_that_is_not_offered_says_so(stand_in, name):
    assert not hasattr(stand_in(name), "unheard_of")
    message = f"stand-in for {name} does not offer {name}.unheard_of"
    with pytest.raises(AttributeError, match=message):
        _ = stand_in(name).unheard_of
    for statement in (f"from {name} import unheard_of", f"import {name}.unheard_of"):
        with pytest.raises(ImportError, match=message):
            exec(statement)


@pytest.mark.usefixtures("stand_in")
def test_a_real_package_wins_unless_it_is_named(tmp_path, monkeypatch):
    write(tmp_path / "pointrope.py", "REAL = True")
    write(tmp_path / "pointops" / "README", "a checkout that was never built")
    monkeypatch.syspath_prepend(tmp_path)
    dropin.install()
    assert find_spec("pointops").origin is not None
    assert import_module("pointrope").REAL
    with pytest.raises(RuntimeError, match="The real pointrope has been imported already"):
        dropin.install("pointrope")
    del sys.modules["pointrope"]
    dropin.install("pointrope")
    assert not hasattr(import_module("pointrope"), "REAL")
    with pytest.raises(ValueError, match="no stand-in for 'torch-scatter', only for"):
        dropin.install("torch-scatter")


@pytest.mark.usefixtures("stand_in")
def test_a_copy_of_pointnet2_ops_gets_the_extension(tmp_path, monkeypatch):
    write(tmp_path / "pointnet2_ops" / "__init__.py", "import pointnet2_ops._ext as compiled")
    monkeypatch.syspath_prepend(tmp_path)
    dropin.install()
    assert callable(import_module("pointnet2_ops").compiled.three_nn)


def test_a_script_and_the_processes_that_it_starts(tmp_path):
    code = """
        import multiprocessing, subprocess, sys
        from importlib.util import find_spec
        import beside

        def is_stand_in():
            return "dropin" in find_spec("pointrope").origin and sys.site_was_customised

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(is_stand_in(), pool.apply(is_stand_in), sys.argv[1:], flush=True)
            subprocess.run([sys.executable, "-m", "beside"], cwd=sys.path[0])
            sys.exit(7)
    """
    beside = """
        from importlib.util import find_spec
        if __name__ == "__main__":
            print("dropin" in find_spec("pointrope").origin)
    """
    write(tmp_path / "project" / "train.py", code)
    write(tmp_path / "project" / "beside.py", beside)
    write(tmp_path / "site" / "pointrope.py", "")
    write(tmp_path / "site" / "sitecustomize.py", "import sys; sys.site_was_customised = True")
    command = (
        "-m",
        "pointcarlo.dropin",
        "--replace",
        "pointrope",
        "project/train.py",
        "-m",
        "--help",
    )
    done = python(*command, folder=tmp_path, path=tmp_path / "site")
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout.splitlines() == ["True True ['-m', '--help']", "True"]


def test_a_module_and_a_script_that_is_missing(tmp_path):
    write(tmp_path / "tool.py", "import sys; print(__name__, sys.argv[1:])")
    done = python("-m", "pointcarlo.dropin", "-m", "tool", "--fast", folder=tmp_path)
    assert done.stdout == "__main__ ['--fast']\n"
    done = python("-m", "pointcarlo.dropin", "absent.py", folder=tmp_path)
    assert done.returncode == 2
    assert "absent.py does not exist" in done.stderr


@pytest.mark.usefixtures("stand_in")
def test_pyg_gets_its_operators_when_it_is_imported(tmp_path, monkeypatch):
    """A small imitation stands for PyG, which takes many seconds to import."""
    flags = "WITH_KNN = WITH_RADIUS = WITH_NEAREST = WITH_FPS = WITH_GRID_CLUSTER = False"
    write(tmp_path / "torch_geometric" / "__init__.py", "from . import typing; __version__ = '2.8'")
    write(tmp_path / "torch_geometric" / "typing.py", flags)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("torch_geometric", "torch_geometric.typing"):
        monkeypatch.setitem(sys.modules, name, None)  # so that the entry is restored afterwards
        del sys.modules[name]
    dropin.install()
    assert "torch_geometric" not in sys.modules
    assert import_module("torch_geometric").typing.WITH_KNN
    points = torch.tensor([[0.0], [1], [3]])
    assert torch.ops.pyg.knn(points, points, k=2)[1].tolist() == [0, 1, 1, 0, 2, 1]
