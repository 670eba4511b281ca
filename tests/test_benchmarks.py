"""Merging some measurements into the recorded ones."""

from benchmarks import records, report


def results(device, speed, jobs):
    setup = {"device": device, "versions": {}, "bytes_per_s": speed, "multiply_adds_per_s": speed}
    shared = {"setup": 0, "limit_ms": None, "facts": {}}
    cases = [
        {"group": job[0], "name": job, **shared}
        | {"contenders": {"pointcarlo": {"ms": ms, "spread_ms": 0, "peak_mb": None}}}
        for job, ms in jobs.items()
    ]
    return {"kind": "cpu", "setups": [setup], "cases": cases, "profiles": []}


def summary(merged):
    return [
        (
            row["name"],
            row["contenders"]["pointcarlo"]["ms"],
            merged["setups"][row["setup"]]["device"],
        )
        for row in merged["cases"]
    ]


def test_rows_keep_their_place_and_their_machine():
    old = results("old", 1e9, {"a1": 1, "a3": 1, "b1": 1})
    merged = records.merged(old, results("new", 1e9, {"a1": 2, "a2": 2, "b2": 2, "c1": 2}))
    kept, new = (1, "old"), (2, "new")
    expected = {"a1": new, "a2": new, "a3": kept, "b1": kept, "b2": new, "c1": new}
    assert summary(merged) == [(name, *rest) for name, rest in expected.items()]
    text = report.section(merged)
    assert "- **B**: new" in text
    assert "| a2 | **2** ± 0 | B |\n| a3 | **1** ± 0 | A |" in text


def test_a_setup_is_shared_only_at_the_same_speed_and_goes_with_its_last_row():
    old = results("cpu", 1e9, {"a1": 1, "a2": 1})
    assert "Setup" not in report.section(records.merged(old, results("cpu", 1.1e9, {"a1": 2})))
    faster = records.merged(old, results("cpu", 2e9, {"a1": 2}))
    assert [row["setup"] for row in faster["cases"]] == [1, 0]
    whole = results("cpu", 2e9, {"a1": 2, "a2": 2})
    assert records.merged(faster, whole) == whole


def test_the_pages_show_the_recorded_results():
    for page in (report.PAGE, report.SPARSE_PAGE):
        for kind in ("cpu", "cuda"):
            results = records.read(records.FOLDER / f"{kind}.json")
            assert report.tables(page, results) in page.read_text(encoding="utf-8")
