"""Makes the tables and the chart of docs/performance.md and docs/sparse.md from the results."""

import argparse
import re
from itertools import groupby
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from benchmarks import records
from benchmarks.measure import OURS
from pointcarlo.io.atomic import replacing

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SPARSE_PAGE = PAGE.with_name("sparse.md")
# The page has every case that has a peer, and those of the others that match this.
_ALSO_SHOWN = re.compile(
    r"Scene, .*: (Density|Poisson sampling$|One whole|.*→64, forward and backward,)"
    r"|.*: One \w+ training step(?!, on autograd)"
)
# These tell a developer how much room there is, and are left out of the pages.
_DETAILS = ("Work", "× limit")


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def timed_peers(row: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Fastest first."""
    peers = [(name, c) for name, c in row["contenders"].items() if name != OURS and "ms" in c]
    return dict(sorted(peers, key=lambda item: item[1]["ms"]))


def table_row(row: dict[str, Any]) -> dict[str, str]:
    ours, peers = row["contenders"][OURS], timed_peers(row)
    listed = [
        f"{name} {number(peer['ms'])}"
        + (f" ({number(peer['peak_mb'])} MB)" if peer["peak_mb"] else "")
        for name, peer in peers.items()
    ]
    listed += [f"{name} failed" for name, peer in row["contenders"].items() if "failed" in peer]
    best = min((peer["ms"] for peer in peers.values()), default=None)
    return {
        "Job": row["name"],
        "Work": ", ".join(f"{value:.3g} {unit}" for unit, value in row["facts"].items()),
        "ms": f"**{number(ours['ms'])}** ± {number(ours['spread_ms'] / 2)}",
        "Peak MB": number(ours["peak_mb"]),
        "× limit": number(ours["ms"] / row["limit_ms"] if row["limit_ms"] else None),
        "Speed-up": f"{number(best / ours['ms'])}×" if best else "",
        "Peers, ms": "; ".join(listed),
    }


def markdown_table(rows: list[dict[str, str]], hidden: tuple[str, ...] = ()) -> str:
    columns = [name for name in rows[0] if name not in hidden and any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def setup_text(setup: dict[str, Any], with_ceilings: bool) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in setup["versions"].items())
    ceilings = (
        f" Measured ceilings: {number(setup['bytes_per_s'] / 1e9)} GB/s and "
        f"{number(setup['multiply_adds_per_s'] / 1e9)} G multiply-adds/s."
    )
    return f"{setup['device']}; {versions}.{ceilings if with_ceilings else ''}"


def is_shown(page: Path, row: dict[str, Any]) -> bool:
    if row["group"].startswith("Sparse"):
        return page == SPARSE_PAGE
    has_peers = len(row["contenders"]) > 1
    return page == PAGE and (has_peers or bool(_ALSO_SHOWN.match(f"{row['group']}: {row['name']}")))


def shown_on(page: Path, results: records.Results) -> records.Results:
    cases = [row for row in results["cases"] if is_shown(page, row)]
    nothing = results | {"cases": [], "profiles": []}
    return records.merged(nothing, nothing | {"cases": cases})  # drops unused setups


def section(results: records.Results, heading: str = "###", in_full: bool = False) -> str:
    """With several setups, each row names its own."""
    several = len(results["setups"]) > 1
    # Where setups have one name, only their ceilings may tell them apart.
    share_a_name = len({setup["device"] for setup in results["setups"]}) < len(results["setups"])
    setups = [setup_text(setup, in_full or share_a_name) for setup in results["setups"]]
    letters = ascii_uppercase if several else [""]
    listed = (f"- **{letter}**: {text}" for letter, text in zip(letters, setups, strict=False))
    parts = ["\n".join(listed) if several else setups[0]]
    for group, rows in groupby(results["cases"], key=lambda row: row["group"]):
        literal = re.sub(r"([\\`*_<>\[\]|])", r"\\\1", group)  # it may hold a file's name
        table = [table_row(row) | {"Setup": letters[row["setup"]]} for row in rows]
        parts += [f"{heading} {literal}", markdown_table(table, () if in_full else _DETAILS)]
    for profile in results["profiles"]:
        table = [
            {"Figure": name, "Value": number(value), "Setup": letters[profile["setup"]]}
            for name, value in profile["figures"].items()
        ]
        parts += [f"{heading} {profile['name']}", markdown_table(table)]
    return "\n\n".join(parts)


def tables(page: Path, results: records.Results) -> str:
    return section(shown_on(page, results), "####" if page == SPARSE_PAGE else "###")


def draw(all_results: list[records.Results], path: Path) -> None:
    from matplotlib.figure import Figure

    by_device: dict[str, list[dict[str, Any]]] = {}
    for results in all_results:
        for row in filter(timed_peers, results["cases"]):
            by_device.setdefault(results["setups"][row["setup"]]["device"], []).append(row)
    compared = list(by_device.values())
    figure = Figure(figsize=(10, 1 + 0.3 * sum(map(len, compared))), layout="constrained")
    panels = figure.subplots(
        len(compared), squeeze=False, sharex=True, height_ratios=list(map(len, compared))
    )
    for axes, (device, rows) in zip(panels[:, 0], by_device.items(), strict=True):
        best = [next(iter(timed_peers(row).items())) for row in rows]
        ratios = [
            peer["ms"] / row["contenders"][OURS]["ms"]
            for row, (_, peer) in zip(rows, best, strict=True)
        ]
        colours = ["#2a7ab0" if ratio >= 1 else "#c8553d" for ratio in ratios]
        bars = axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
        labels = [f"{number(ratio)}× {name}" for ratio, (name, _) in zip(ratios, best, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
        names = [f"{row['group']}: {row['name']}" for row in rows]
        axes.set_yticks(range(len(rows)), names, fontsize=8, parse_math=False)
        axes.set(xscale="log", title=device)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
    panels[-1, 0].set_xlim(0.5, 10 * panels[-1, 0].get_xlim()[1])  # room for the labels
    panels[-1, 0].xaxis.set_major_formatter("{x:g}×")
    panels[-1, 0].set_xlabel("speed-up over the fastest peer")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110, format="png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="results of --out, to record first")
    parser.add_argument("--all", action="store_true", help="print every recorded result instead")
    options = parser.parse_args()
    for path in options.files:
        records.record(records.read(path))
    by_device = {path.stem: records.read(path) for path in sorted(records.FOLDER.glob("*.json"))}
    if options.all:
        for device, results in by_device.items():
            print(f"## {device}\n\n{section(results, in_full=True)}\n")
        return
    for page in (PAGE, SPARSE_PAGE):
        text = page.read_text(encoding="utf-8")
        for device, results in by_device.items():
            start, end = f"<!-- {device} -->", f"<!-- end {device} -->"
            before, after = text.split(start)[0], text.split(end)[1]
            text = f"{before}{start}\n{tables(page, results)}\n{end}{after}"
        with replacing(page) as temporary:
            temporary.write_text(text, encoding="utf-8")
    charted = [shown_on(PAGE, results) for results in by_device.values()]
    draw(charted[::-1], PAGE.parent / "images" / "performance.png")


if __name__ == "__main__":
    main()
