"""The manual's examples run, and its links lead somewhere. `manual.py` says which blocks run."""

import re
import shutil
from functools import partial

import pytest
import torch

import pointcarlo as pc
from pointcarlo.training.simulate import simulate_scan
from tests import manual, village
from tests.manual import FENCE, PAGES, ROOT, examples_in, text_of

LANGUAGES = ("python", "console")
OPTIONAL_PEERS = ("cupy", "jax", "open3d", "torch_geometric")
pytestmark = pytest.mark.usefixtures("one_validation")


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    village.model().save(folder / "run" / "model.safetensors")
    return folder / "run"


def provide_inputs(code, request):
    """Makes each LAS file, folder/ of them and run that the code reads before it writes it."""
    seen = set()
    for writes, name in re.findall(r'(out=|write\(|save\()?"([\w./-]+)"', code):
        name = "run" if name.startswith("run/") else name
        if name not in seen and not writes:
            if name == "run":
                shutil.copytree(request.getfixturevalue("trained_run"), name)
            elif name.endswith((".las", ".laz", "/")):
                path = name + "tile.laz" if name.endswith("/") else name
                pc.io.write(path, simulate_scan(len(seen), side=60))
        seen.add(name)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_in(text_of(page), *LANGUAGES)],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, request):
    examples, train = examples_in(text_of(page), *LANGUAGES), pc.train
    monkeypatch.chdir(tmp_path)
    if page.name.startswith("tutorial-"):  # it has only what a fresh clone has
        shutil.copytree(ROOT / "examples", "examples")
    else:
        provide_inputs("".join(example.code for example in examples), request)
    # The examples' own arguments count, but a full-length run would take minutes.
    monkeypatch.setattr(pc, "train", lambda *a, **options: train(*a, **options | village.QUICK))
    # Inductor builds C++ for many seconds, and test_pytorch.py tries it.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    namespace, missing = {"__name__": "__main__"}, set()
    for example in examples:
        try:
            manual.run(example, page, namespace)
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] not in OPTIONAL_PEERS:
                raise
            missing.add(error.name)
    if missing:
        pytest.skip(f"the other blocks ran, but some need {', '.join(sorted(missing))}")


def test_relative_links_lead_to_files():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", FENCE.sub("", text_of(page)))
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_nothing_says_to_install_pointcarlo_by_name():
    """It is not on PyPI, so that would find nothing, or somebody else's package."""
    folders = [ROOT / name for name in ("src", "examples", "benchmarks")]
    files = {*PAGES, *ROOT.glob("*.md"), *(f for each in folders for f in each.rglob("*.py"))}
    by_name = re.compile(r"""install( +-[\w-]+)* +\\?["']?pointcarlo(?![-/\w]| @)|pointcarlo\[""")
    assert sorted(file.name for file in files if by_name.search(text_of(file))) == []
