"""Bridge decks, after a network that takes a part of them for a roof."""

import numpy as np
import pytest

from pointcarlo.terrain import decks
from tests.terrain.scenes import ORIGIN, pieces, plain, table_of


@pytest.mark.parametrize("parts", [1, 3])
def test_a_deck_runs_on_into_its_end_but_not_onto_a_roof_beside_it(parts):
    deck, roof, hall = plain(80, 8, 4), plain(20, 10, 4, 1), plain(40, 40, 4, 2)
    deck[:, 2] += 6 + 0.04 * deck[:, 0]
    points = np.r_[deck, np.add(roof, [0, 8, 9]), np.add(hall, [0, 40, 6])] + ORIGIN
    is_deck = np.arange(len(points)) < len(deck)
    # The network also calls a few points of the hall a bridge.
    is_called = (is_deck & (points[:, 0] > ORIGIN[0] + 30)) | (points[:, 1] > ORIGIN[1] + 77)
    summaries = (decks.summarize(points[r], is_called[r]) for r in pieces(len(points), parts))
    found = decks.find_decks(table_of(decks.PART, summaries))
    np.testing.assert_array_equal(decks.on_decks(found, points), is_deck)
