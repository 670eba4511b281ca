"""The tasks: their targets, loss, decoding and metric. No other package knows which there are."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pointcarlo.tasks.base import Task

# An option or a step applies to the tasks that have its scope.
SCENES, SHAPES, LABELS, CATEGORIES = "scenes", "shapes", "labels", "categories"
CLASSES, POINT_CLASSES, SCENE_CLASSES = "classes", "classes of points", "classes in scenes"

# Each names a module here with a `TASK`. They are imported at first use, so that help is quick.
TASKS = {
    "segment": "a class for each point of a scene",
    "regress": "a number for each point of a scene",
    "classify": "a class for each shape",
    "parts": "a part for each point of a shape",
    "normals": "a normal for each point of a shape",
}
TASKS_HELP = " ".join(f"{name} learns {text}." for name, text in TASKS.items())


def task_named(name: str) -> "Task":
    if name not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {name!r}")
    return import_module(f"{__name__}.{name}").TASK
