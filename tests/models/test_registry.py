"""Users' own networks, through the whole pipeline."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.models import registry
from pointcarlo.training.step import make_optimizer
from tests import figures, village

PLUGIN = """
import torch
from torch import nn
import pointcarlo as pc

@pc.models.register
class Plain(nn.Module):
    '''None of our layers, and what a careless loader would lose.'''
    margin = 3

    def __init__(self, in_channels, out_channels, *, depth=1, pools=False, names=("a",)):
        super().__init__()
        self.pools, self.gain = pools, torch.full((1,), 0.5)
        self.register_buffer("scale", torch.tensor(0.1), persistent=False)
        self.first, shared = nn.LazyLinear(8), nn.Linear(8, 8)
        self.hidden, self.unused = nn.Sequential(*[shared] * depth), nn.Linear(1, 1)
        self.last = nn.Linear(8, out_channels)

    def forward(self, features, clouds):
        x = self.first(torch.cat([features, self.scale * clouds.points], dim=1))
        x = self.hidden(x.relu()) * self.gain.to(x)
        if self.pools:
            x = x.new_zeros(clouds.num_clouds, 8).index_add(0, clouds.batch, x)
        return self.last(x)

@pc.models.register
class Sampled(nn.Module):
    offsets_only = True

    def __init__(self, in_channels, num_classes, *, spacings, width=4):
        super().__init__()
        self.inner = pc.models.UNet(in_channels, num_classes, spacings=spacings[:2], width=width)

    def forward(self, features, clouds):
        return self.inner(features, clouds)

@pc.models.register
class Quirky(nn.Module):
    def __init__(self, in_channels, num_classes, *, quirk=""):
        super().__init__()
        self.quirk, self.first = quirk, nn.Linear(in_channels, 4)
        self.heads = nn.ModuleList(nn.Linear(4, 1) for _ in range(num_classes))
        self.turned = nn.Parameter(torch.randn(4, 4).T)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        if quirk == "complex":
            self.turned = nn.Parameter(torch.randn(4, 4, dtype=torch.cfloat))
        if quirk == "compiled":
            self.first = torch.compile(self.first, backend="eager")

    def forward(self, features, clouds):
        x = self.first(features) @ self.turned.real
        if self.quirk == "keeps":
            self.seen = x
        x = torch.cat([head(x) for head in self.heads], dim=1)
        if self.quirk == "pair" and self.training:
            return x, x
        return x.detach() if self.quirk == "detached" else x
"""
pytestmark = pytest.mark.usefixtures("one_validation")
QUICK = village.QUICK | {"width": None, "network": "Plain"}


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_NETWORKS", dict(registry._NETWORKS))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nets.py").write_text(PLUGIN)
    village.write(Path("a.laz"))
    registry.import_plugin("nets.py")
    yield
    sys.modules.pop("nets", None)


def run(command):
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    return stopped.value.code


def test_any_module_trains_resumes_is_tuned_and_labels_in_a_new_process():
    flags = "--network Plain --argument depth=2 --argument names=['x',\"y\"] --steps 2"
    flags += " --batch-points 2000"
    assert (
        run(f"--plugin nets.py train segment a.laz --out run {flags} --device cpu --workers 1") == 0
    )
    model = pc.train("segment", "a.laz", out="run", resume=True, device="cpu")
    assert model._config.arguments == {"depth": 2, "names": ["x", "y"]}
    assert model._config.scenes.margin == 3

    options = {"steps": 1, "learning_rate": 1e-12, "batch_points": 2000, "device": "cpu"}
    tuned = pc.train("segment", "a.laz", out="tuned", start_from="run", merge={64: 1}, **options)
    torch.testing.assert_close(tuned.network.last.weight[1:], model.network.last.weight[:2])

    command = "--plugin nets predict a.laz --model run --out b.laz --device cpu"
    subprocess.run([sys.executable, "-m", "pointcarlo", *command.split()], check=True)
    labels = pc.predict("a.laz", model=model, device="cpu").labels
    np.testing.assert_array_equal(pc.io.read("b.laz").fields["classification"], labels)


def test_a_network_gets_local_coordinates_unless_it_sees_only_offsets():
    models = [
        pc.train("segment", "a.laz", out=name, **QUICK | {"network": name})
        for name in ("Plain", "Sampled")
    ]
    seen = []
    for model in models:
        hook = model.network.register_forward_pre_hook(
            lambda _, given: seen.append(given[1].points)
        )
        pc.predict(pc.io.Scan(village.scan().points[:500] + 8e6), model=model)
        hook.remove()
    assert [(p.dtype, bool(p.abs().max() < 100)) for p in seen] == [
        (torch.float32, True),
        (torch.float64, False),
    ]
    scan = village.scan()
    near, far = (
        pc.predict(pc.io.Scan(scan.points + shift), model=models[0]).confidence
        for shift in (0, 8e6)
    )
    np.testing.assert_allclose(far, near, atol=0.02)


@pytest.mark.parametrize("quirk", ["", "complex", "keeps", "compiled"])
def test_an_unusual_module_is_trained_and_tuned_to_more_classes(quirk):
    options = QUICK | {"network": "Quirky", "arguments": {"quirk": quirk}, "steps": 1}
    model = pc.train("segment", "a.laz", out="run", ignore=[5], **options)
    frozen = {"steps": 1, "learning_rate": 1e-12, "batch_points": 2000, "device": "cpu"}
    tuned = pc.train("segment", "a.laz", out="tuned", start_from="run", ignore=[], **frozen)
    assert list(tuned.classes) == [2, 5, 64]
    torch.testing.assert_close(tuned.network.first.weight, model.network.first.weight)


def test_a_transposed_weight_gets_its_own_gradients():
    network = torch.nn.ParameterList([torch.zeros(3, 2).T])
    network[0].grad = torch.tensor([[1.0, 1, 1], [-1, -1, -1]])
    make_optimizer(network).step()
    torch.testing.assert_close(network[0].detach().sign(), -network[0].grad)


def test_a_run_whose_network_has_changed_is_not_resumed():
    pc.train("segment", "a.laz", out="run", **QUICK)
    exec(PLUGIN.replace("Linear(1, 1)", "Linear(1, 2)"), {"__name__": "nets"})
    with pytest.raises(ValueError, match=r"(?s)Plain has changed.*unused\.weight"):
        pc.train("segment", "a.laz", out="run", resume=True, device="cpu")


@pytest.mark.parametrize("task", ["classify", "parts", "normals", "regress"])
def test_every_task_takes_it_and_gives_embeddings(task):
    data, options, source = (
        figures.write_folder(Path("data")),
        figures.QUICK | {"network": "Plain"},
        "data/box/test/4.ply",
    )
    if task == "regress":
        data, options, source = "a.laz", QUICK | {"label_field": "classification"}, "a.laz"
    model = pc.train(task, data, out="run", arguments={"pools": task == "classify"}, **options)
    assert pc.evaluate(data, model=model)._as_json()
    result = pc.predict(source, model=model, embeddings=True)
    assert result.embeddings.shape == (1 if task == "classify" else len(result.labelled), 8)


def test_a_classifier_is_not_told_the_category():
    @pc.models.register
    class Told(torch.nn.Linear):
        def __init__(self, in_channels, num_classes, *, num_categories=0):
            super().__init__(in_channels, num_classes)

        def forward(self, features, clouds, categories=None):
            assert categories is None
            return super().forward(features[: clouds.num_clouds])

    data, options = figures.write_folder(Path("data")), figures.QUICK | {"network": "Told"}
    assert len(pc.train("classify", data, out="run", **options).classes) == 2


def test_compare_needs_a_network_that_takes_a_weighting(capsys):
    assert run("compare normals data --out runs --network Plain") == 1
    assert "takes no weighting" in capsys.readouterr().err


def test_embeddings_are_the_input_of_the_last_linear_layer():
    scan, model = village.scan(), village.model()
    scan.points[5] = np.nan
    result = pc.predict(scan, model=model, embeddings=True, tile_size=25, keep="none")
    best = model.network.head[-1](torch.from_numpy(result.embeddings)).argmax(dim=1)
    assert np.mean(np.take(list(model.classes), best) == result.labels) > 0.999
    assert not result.embeddings[5].any()


def test_a_model_names_its_network_and_an_entry_point_may_offer_it(monkeypatch, capsys):
    pc.train("segment", "a.laz", out="run", **QUICK)
    del registry._NETWORKS["Plain"]
    assert run("predict a.laz --model run --out b.laz") == 1
    error = capsys.readouterr().err
    assert "'Plain'" in error
    assert "--plugin" in error
    Path("site/nets-1.dist-info").mkdir(parents=True)
    Path("site/nets-1.dist-info/METADATA").write_text("Name: nets\nVersion: 1\n")
    Path("site/nets-1.dist-info/entry_points.txt").write_text(
        "[pointcarlo.networks]\nPlain = nets:Plain\n"
    )
    monkeypatch.syspath_prepend("site")
    assert type(pc.load("run").network).__name__ == "Plain"

    del registry._NETWORKS["Plain"]
    with Path("site/nets-1.dist-info/entry_points.txt").open("a") as file:
        file.write("Plain = rival:Plain\n")
    with pytest.raises(ValueError, match="taken twice: nets:Plain and rival:Plain"):
        pc.load("run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arguments": {"dept": 2}}, "'dept'.*depth"),
        ({"arguments": {"depth": torch.relu}}, "depth cannot be stored"),
        ({"arguments": {"pools": True}}, r"shape \[\d+, 3\].*each point"),
        ({"network": "os.system"}, "no network is named"),
        ({"arguments": {"depth": "deep"}}, r"Plain cannot be built: TypeError.*nets\.py, line 16"),
        ({"network": "Quirky", "arguments": {"quirk": "pair"}}, "in training.*gives a tuple"),
        ({"network": "Quirky", "arguments": {"quirk": "detached"}}, "no parameter to learn"),
        ({"network": "Sampled", "width": 4, "arguments": {"width": 6}}, "width is given twice"),
        ({"levels": 6}, "takes no spacings"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(options, cause):
    with pytest.raises(ValueError, match=cause):
        pc.train("segment", "a.laz", out="run", **QUICK | options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLUGIN, "'Plain' is taken"),
        ("import no_such_module", "no_such_module"),
        ("def", "SyntaxError"),
        ("\nraise SystemExit(0)", "SystemExit: 0 (other.py, line 2)"),
        (None, "No such file"),
    ],
)
def test_a_plugin_that_fails_is_named(text, cause, capsys):
    if text:
        Path("other.py").write_text(text)
    assert run("--plugin other.py info a.laz") == 1
    error = capsys.readouterr().err
    assert error.startswith("error: plugin other.py: ")
    assert cause in error


def test_a_rerun_notices_a_change_in_the_plugin_or_in_what_it_imports():
    Path("layers.py").write_text("def twice(x):\n    return 2 * x\n")
    importlib.invalidate_caches()
    plugin = sys.modules[registry.network_class("Plain").__module__]
    plugin.twice = importlib.import_module("layers").twice
    model = pc.train("segment", "a.laz", out="run", **QUICK)

    def is_skipped():
        return pc.predict_files("a.laz", out="out", model=model, overwrite=True)[0].skipped

    assert [is_skipped(), is_skipped()] == [False, True]
    for name in ("nets.py", "layers.py"):
        Path(name).write_text(Path(name).read_text().replace("return ", "return -"))
        assert [is_skipped(), is_skipped()] == [False, True]
    del sys.modules["layers"]


@pytest.mark.parametrize("task", ["segment", "normals"])
def test_nan_from_the_network_fails_the_file(task):
    data, options, source = "a.laz", QUICK, "a.laz"
    if task == "normals":
        data, options = figures.write_folder(Path("data")), figures.QUICK | {"network": "Plain"}
        source = "data/box/test/4.ply"
    model = pc.train(task, data, out="run", **options)
    model.network.gain[:] = torch.nan
    with pytest.raises(ValueError, match="gives NaN"):
        pc.predict(source, model=model, out="b.ply")
    assert not Path("b.ply").exists()
