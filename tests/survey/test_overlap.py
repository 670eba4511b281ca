"""Which files belong together."""

import threading
from pathlib import Path

import laspy
import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from pointcarlo.catalogue.entry import Entry
from pointcarlo.survey import groups
from pointcarlo.survey.blocks import Tiling
from pointcarlo.survey.files import Survey
from pointcarlo.survey.reader import Reading
from tests import village

pytestmark = pytest.mark.filterwarnings("ignore:.*LAS stores coordinates as integers")
LAMBERT, CORNER = CRS(2154), np.array([650_000, 6_860_000, 0])
POINTS = village.scan(3, side=80).points
IS_WEST = POINTS[:, 0] + POINTS[:, 1] / 2 < 60


def margins(files, crs=None, spacing=0.5):
    """The sizes of the files that each one takes a margin from."""
    scans = {
        Path(f"{n}.laz"): pc.io.Scan(points + CORNER, crs=crs) for n, points in enumerate(files)
    }
    for path, scan in scans.items():
        pc.io.write(path, scan)
    survey = Survey([*map(Entry, scans)], Reading(), Tiling(20, spacing), 20, separate=False)
    return [sorted(map(len, survey.open(path, threading.Event()).around)) for path in scans]


@pytest.fixture(autouse=True)
def _without_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(groups, "_SMALL_FILE_POINTS", 0)


def on_level_ground(seed):
    scan = village.scan(seed)
    is_ground = scan.fields["classification"] == 2
    return np.c_[scan.points[:, :2], np.where(is_ground, 0, scan.points[:, 2] - 97)]


@pytest.mark.parametrize("crs", [None, LAMBERT])
@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        (POINTS[::2], POINTS[1::2] + np.array([0.1, 0.2, 0.15]), True),
        (POINTS[::2], POINTS[1::16], True),
        (POINTS[IS_WEST], POINTS[~IS_WEST], True),
        (POINTS[POINTS[:, 0] < 45], POINTS[POINTS[:, 0] > 35], True),
        (POINTS[::2], POINTS[1::2] + np.array([0, 0, 0.5]), False),
        (POINTS[::2], POINTS[1::2, [1, 0, 2]], False),
        (on_level_ground(1), on_level_ground(2), False),
    ],
    ids=["lines", "sparser", "slanted cut", "buffered", "higher", "other hills", "other plot"],
)
def test_files_that_overlap_are_together_if_they_show_one_scene(first, second, together, crs):
    expected = [[len(second)], [len(first)]] if together else [[], []]
    assert margins([first, second], crs) == expected


def test_rooms_without_a_coordinate_system_stay_apart():
    assert margins([POINTS[::2], POINTS[1::2]], spacing=0.05) == [[], []]


def test_of_two_flights_beside_a_tile_it_takes_its_own():
    west, east = POINTS[POINTS[:, 0] < 35], POINTS[POINTS[:, 0] >= 35]
    tiles = [
        west[::2],
        east[::2],
        west[1::4] + np.array([0, 0, 1]),
        east[1::4] + np.array([0, 0, 1]),
    ]
    assert margins(tiles, LAMBERT) == [[len(tiles[number])] for number in (1, 0, 3, 2)]


def test_a_stray_point_at_the_origin_makes_no_neighbours(caplog):
    caplog.set_level("INFO", "pointcarlo")
    tiles = [np.r_[[-CORNER], POINTS[:500] + np.array([x, 0, 0])] for x in (0, 90, 900)]
    assert margins(tiles, LAMBERT) == [[501], [501], []]
    assert not caplog.text


def test_real_flight_lines_over_a_forest_are_together(real_data):
    las = laspy.read(real_data / "lidar/train/s0689_crop_2.laz")
    lines = [las.xyz[las.point_source_id == line] for line in np.unique(las.point_source_id)]
    lines = sorted(lines, key=len)[-2:]
    assert margins([line - las.xyz[0] for line in lines]) == [[len(lines[1])], [len(lines[0])]]
