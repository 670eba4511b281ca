"""The recorded results. Each case and each profile names the setup on which it was measured."""

import json
import math
from pathlib import Path
from typing import Any

from pointcarlo.io.atomic import replacing

FOLDER = Path(__file__).parent / "results"
_CEILINGS = ("bytes_per_s", "multiply_adds_per_s")

# "kind" is "cpu" or "cuda". The entries of "cases" and "profiles" hold an index into "setups".
Results = dict[str, Any]


def read(path: Path) -> Results:
    return json.loads(path.read_text(encoding="utf-8"))


def write(path: Path, results: Results) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")


def record(results: Results, *, replace: bool = False) -> Path:
    """Merges results into those recorded for their kind of device, or replaces those."""
    path = FOLDER / f"{results['kind']}.json"
    write(path, results if replace or not path.exists() else merged(read(path), results))
    return path


def merged(old: Results, new: Results) -> Results:
    setups = list(old["setups"])
    for setup in new["setups"]:
        if not any(_alike(setup, known) for known in setups):
            setups.append(setup)
    places = [next(i for i, x in enumerate(setups) if _alike(setup, x)) for setup in new["setups"]]
    parts = {
        part: _with(old[part], [entry | {"setup": places[entry["setup"]]} for entry in new[part]])
        for part in ("cases", "profiles")
    }
    used = sorted({entry["setup"] for entries in parts.values() for entry in entries})
    for part, entries in parts.items():
        parts[part] = [entry | {"setup": used.index(entry["setup"])} for entry in entries]
    return {"kind": new["kind"], "setups": [setups[place] for place in used], **parts}


def _alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A virtual machine's name may stand for several processors, so the ceilings count too."""
    named = all(one[key] == other[key] for key in ("device", "versions"))
    return named and all(math.isclose(one[key], other[key], rel_tol=0.15) for key in _CEILINGS)


def _with(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An entry replaces its namesake, or else follows the one that ran before it in its group."""
    entries, latest = list(old), {}
    for entry in new:
        group = entry.get("group")
        members = [place for place, known in enumerate(entries) if known.get("group") == group]
        namesakes = [place for place in members if entries[place]["name"] == entry["name"]]
        if namesakes:
            entries[namesakes[0]] = entry
        elif group in latest:
            entries.insert(entries.index(latest[group]) + 1, entry)
        else:
            entries.insert(members[-1] + 1 if members else len(entries), entry)
        latest[group] = entry
    return entries
