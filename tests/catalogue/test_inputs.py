import os
from pathlib import Path

import pytest

from pointcarlo.catalogue.inputs import find_inputs, starting_from
from pointcarlo.catalogue.splits import entries_in, entries_to_train_on
from pointcarlo.io import FileError

TREE = ["s/north/t.laz", "s/south/t.LAZ", "s/south/u.laz"]
NAMES = ["north/t.laz", "south/t.LAZ", "south/u.laz"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, text=""):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(text)


def names(paths, **options):
    return [file.name.as_posix() for file in find_inputs(paths, **options)]


@pytest.mark.parametrize("given", ["s", "s/**/*.laz", "s/**", "s/*", "s/*/*", "@list", Path("s")])
def test_a_pattern_or_a_list_finds_what_the_folder_does(given):
    others = ["s/north/t.prj", "s/north/._t.laz", "s/empty/notes.md", "s/north/README.txt"]
    make(*TREE, *others, "s/.hidden/v.laz", text="Dear reader")
    make("s/lab/north/t.laz", "s/lab/north/.pointcarlo/t.laz.json")
    make("list", text="\n".join([*TREE, *others, "s/lab/north/t.laz"]))
    assert names(given) == NAMES


def test_outputs_count_where_they_are_named_or_asked_for():
    make("s/a.laz", "s/lab/a.laz", "s/lab/.pointcarlo/a.laz.json")
    make("s/a.copc.laz", "s/.pointcarlo/a.copc.laz.json")
    assert names("s") == names(["s/a.laz", "s/lab/a.laz"]) == ["a.laz"]
    assert [file.path for file in find_inputs("s/lab")] == [Path("s/lab/a.laz")]
    assert names("s", keep_outputs=True) == ["a.copc.laz", "a.laz", "lab/a.laz"]


def test_files_named_one_by_one_keep_their_folders_only_where_names_clash():
    make("s/north/t.laz", "s/south/t.laz", "s/south/u.laz")
    assert names(["s/north/t.laz", "s/south/u.laz", "s/south/../south/u.laz"]) == ["t.laz", "u.laz"]
    assert names(["s/north/t.laz", "s/south/t.laz"]) == ["north/t.laz", "south/t.laz"]


@pytest.mark.parametrize(
    "given", ["t/**/*.laz", "t/*", "@files", "@folders", ["t/train/a.laz", "t/test/b.laz"]]
)
def test_the_test_split_is_not_trained_on_however_it_is_reached(given):
    make("t/train/a.laz", "t/test/b.laz")
    make("files", text="t/train/a.laz\nt/test/b.laz")
    make("folders", text="t/train\nt/test")
    assert [entry.path.name for entry in entries_to_train_on(given, None)[0]] == ["a.laz"]


def test_a_named_file_has_the_category_of_its_own_folder():
    make("old/cup/1.ply", "new/mug/1.ply")
    assert [e.category for e in entries_in(["old/cup/1.ply", "new/mug/1.ply"])] == ["cup", "mug"]


@pytest.mark.parametrize("given", ["s", "s/**/*.laz"])
def test_linked_folders_are_followed_once(given):
    make("s/north/a.laz", "disk/b.laz", "elsewhere/c.laz")
    links = {"s/part": "../disk", "s/latest": "north", "s/north/up": "../..", "disk/back": "../s"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert names(given) == ["north/a.laz", "part/b.laz"]
    Path("s/unplugged").symlink_to("../gone")
    with pytest.raises(FileError, match=r"unplugged: it links to \.\./gone, which is missing"):
        find_inputs(given)


@pytest.mark.parametrize("given", ["s", "s/**/*.laz", "s/*/*.laz"])
def test_an_unreadable_folder_is_an_error(given, monkeypatch):
    def iterdir(folder):
        if folder.name in ("south", "lost+found"):
            raise PermissionError(13, "Permission denied", str(folder))
        return (folder / name for name in os.listdir(folder))  # noqa: PTH208

    make(*TREE, "s/lost+found/x")
    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(FileError, match="south: permission denied"):
        find_inputs(given)


def test_a_handler_gets_the_errors_and_the_rest_is_found():
    make("a.laz", "notes/a.md")
    make("list", text="gone.laz\na.laz")
    errors = []
    assert names(["none/*.laz", "notes", "notes/*", "@list"], on_error=errors.append) == ["a.laz"]
    assert sorted(str(error).partition(" (")[0] for error in errors) == [
        "gone.laz: no such file or directory",
        "none/*.laz: no such file or directory",
        "notes/*: the pattern matches no point files",
        "notes: the folder holds no point files",
    ]


@pytest.mark.parametrize("given", ["s", "s/**/*.laz", "@lists/all"])
def test_paths_in_a_configuration_start_from_its_folder(given):
    make(*(f"job [1]/{name}" for name in TREE))
    make("job [1]/lists/all", text="\n".join(f"../{name}" for name in TREE))
    assert names(starting_from(Path("job [1]"), given)) == NAMES
