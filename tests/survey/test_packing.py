import numpy as np
import pytest

from pointcarlo.survey.packing import join, pack, record_type, unpack
from pointcarlo.survey.reader import Chunk


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("has_classes", [True, False])
@pytest.mark.parametrize("fields", [0, 1, 2, 5])
def test_records_hold_what_numpy_would_put_there(fields, has_classes, count):
    rng, dtype = np.random.default_rng(0), record_type(fields, has_classes)
    labels = rng.integers(-(2**31), 2**31, count) if has_classes else rng.normal(size=count)
    rows = rng.integers(2**32, size=count)
    chunk = Chunk(rng.normal(size=(count, 3)), rng.normal(size=(count, fields)), labels, rows)
    expected = np.zeros(count, dtype)
    expected["point"], expected["values"], expected["label"], expected["row"] = chunk
    order = rng.permutation(count)
    records, expected = pack(chunk, dtype, order), expected[order]
    np.testing.assert_array_equal(records, expected)
    np.testing.assert_array_equal(join([records[:7], records[7:]]), expected)
    for found, name in zip(unpack(records), ("point", "label", "row"), strict=True):
        np.testing.assert_array_equal(found, expected[name])
