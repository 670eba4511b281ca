"""The table of records with a place."""

import numpy as np

from pointcarlo.survey.cells import in_box
from pointcarlo.terrain.table import Table
from tests.terrain.scenes import table_of

RECORD = np.dtype([("point", "f8", 2), ("row", "i8")])


def test_boxes_and_tiles_hold_each_record_once():
    records = np.zeros(300_000, RECORD)  # enough to go to a file
    records["point"] = np.random.default_rng(0).uniform(-300, 300, (len(records), 2))
    records["point"][0], records["row"] = 1e8, np.arange(len(records))
    table = table_of(RECORD, np.array_split(records, 3))
    for lower, upper in np.array(
        [[(-70, 3), (10, 130)], [(0, 0), (64, 128)], [(0, 0), (2e8, 2e8)]]
    ):
        expected = records["row"][in_box(records["point"], lower, upper)]
        np.testing.assert_array_equal(np.sort(table.within(lower, upper)["row"]), expected)
    copy = table.map(lambda window: window, 128, 20, Table(RECORD))
    np.testing.assert_array_equal(np.sort(copy.around(records["point"])["row"]), records["row"])
