import itertools
import struct
import warnings

import laspy
import numpy as np
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.io.crs import crs_from_text, same_crs
from pointcarlo.io.units import ground_scale, unit_lengths
from tests.io import samples

US_FOOT = 1200 / 3937
UTM = pyproj.CRS(26910).to_wkt("WKT1_GDAL")
ESRI_UTM = pyproj.CRS(26910).to_wkt("WKT1_ESRI")
FEET = pyproj.CRS(2263)
HEIGHT_IN_FEET = 'VERT_CS["NAVD88",VERT_DATUM["NAVD88",2005],UNIT["Foot",0.3048],AXIS["Up",UP]]'
ESRI_HEIGHT = (
    'VERTCS["NAVD_1988",{},PARAMETER["Vertical_Shift",0.0],PARAMETER["Direction",{}],'
    'UNIT["Foot",0.3048]]'
)
NAVD, NAD = 'VDATUM["NAVD88"]', 'DATUM["D_North_American_1983",SPHEROID["GRS_1980",6378137,298.25]]'


def text(wkt, owner="LASF_Projection", number=2112):
    return [laspy.VLR(owner, number, "", wkt.encode() + b"\0")]


def keys(values):
    """Integers lie in the directory, and floats and text in records of their own."""
    entries, doubles, texts = [(1, 1, 0, len(values))], [], ""
    for key, value in values.items():
        if isinstance(value, str):
            entries.append((key, 34737, len(value) + 1, len(texts)))
            texts += value + "|"
        elif isinstance(value, float):
            entries.append((key, 34736, 1, len(doubles)))
            doubles.append(value)
        else:
            entries.append((key, 0, 1, value))
    payloads = (
        b"".join(struct.pack("<4H", *entry) for entry in entries),
        np.array(doubles, "<f8").tobytes(),
        texts.encode(),
    )
    return [laspy.VLR("LASF_Projection", 34735 + i, "", p) for i, p in enumerate(payloads) if p]


def read(folder, records, point_format=1, **options):
    return io.read(
        samples.las(folder / "a.las", records=records, point_format=point_format, **options)
    )


def lengths(scan):
    found = unit_lengths(scan, None)
    return None if found is None else tuple(found[1:])


UNITS = {
    "nothing": ([], None),
    "empty text": (text("''"), None),
    "wkt": (text(UTM), (1, 1)),
    "wkt in feet": (text(FEET.to_wkt("WKT1_GDAL")), (US_FOOT, US_FOOT)),
    "compound": (text(pyproj.CRS("EPSG:26910+6360").to_wkt("WKT1_GDAL")), (1, US_FOOT)),
    "liblas": (text(FEET.to_wkt("WKT1_GDAL"), "liblas"), (US_FOOT, US_FOOT)),
    "wkt 2": (text(FEET.to_wkt(), number=4224), (US_FOOT, US_FOOT)),
    "projjson": (text(FEET.to_json(), "PDAL", 4225), (US_FOOT, US_FOOT)),
    "three axes": (text(FEET.to_3d().to_wkt()), (US_FOOT, 1)),
    "nested height": (text(f"{UTM[:-1]},{HEIGHT_IN_FEET}]"), (1, 0.3048)),
    "stray bracket": (text(f'COMPD_CS["a",{UTM}],{HEIGHT_IN_FEET}]'), (1, 0.3048)),
    "lost bracket": (text(f'COMPD_CS["a",{UTM},{HEIGHT_IN_FEET}'), (1, 0.3048)),
    "height after": (text(f"{UTM},{HEIGHT_IN_FEET}"), (1, 0.3048)),
    "bare height": (text(f'COMPD_CS["a",{UTM},VERT_CS["b",UNIT["ft",0.3048]]]'), (1, 0.3048)),
    "esri": (text(f"{ESRI_UTM},{ESRI_HEIGHT.format(NAVD, 1.0)}"), (1, 0.3048)),
    "esri nested": (text(f"{ESRI_UTM[:-1]},{ESRI_HEIGHT.format(NAVD, 1.0)}]"), (1, 0.3048)),
    "esri ellipsoid": (text(f"{ESRI_UTM},{ESRI_HEIGHT.format(NAD, 1.0)}"), (1, 0.3048)),
    "esri depth": (text(f"{ESRI_UTM} {ESRI_HEIGHT.format(NAVD, -1.0)}"), (1, -0.3048)),
    "esri name": (text(ESRI_UTM.replace('"Meter",1.0', '"Foot",0.3048')), (0.3048, 0.3048)),
    "a foot of 1": (
        text(f'{UTM[:-1]},VERTCS["NAVD88",VERT_DATUM["NAVD88",2005],UNIT["US survey foot",1.0]]]'),
        (1, US_FOOT),
    ),
    "a foot of 1 on the map": (text(UTM.replace('"metre"', '"Foot"')), (0.3048, 0.3048)),
    "unit only": (text('PROJCS["site",UNIT["Foot",0.3048]]'), (0.3048, 0.3048)),
    "height only": (text(HEIGHT_IN_FEET), (0.3048, 0.3048)),
    "code": (keys({1024: 1, 3072: 2263, 3076: 9003}), (US_FOOT, US_FOOT)),
    "vertical code": (keys({1024: 1, 3072: 2263, 4096: 5703}), (US_FOOT, 1)),
    "vertical unit": (keys({1024: 1, 3072: 26910, 4096: 5703, 4099: 9002}), (1, 0.3048)),
    "datum code": (keys({1024: 1, 3072: 2263, 4096: 5103}), (US_FOOT, US_FOOT)),
    "ellipsoid": (keys({1024: 1, 3072: 2263, 4096: 4979}), (US_FOOT, 1)),
    "depth": (keys({1024: 1, 3072: 26910, 4096: 5715, 4099: 9002}), (1, -0.3048)),
    "other unit": (keys({1024: 1, 3072: 26910, 3076: 9002}), (0.3048, 0.3048)),
    "custom": (keys({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002, 4099: 9001}), (0.3048, 1)),
    "custom, no unit": (keys({1024: 1, 2048: 4269, 3072: 32767}), None),
    "unit key alone": (keys({3076: 9002}), (0.3048, 0.3048)),
    "height key alone": (keys({4099: 9002}), (0.3048, 0.3048)),
    "unit size": (keys({1024: 1, 3076: 32767, 3077: 0.25}), (0.25, 0.25)),
    "esri string": (
        keys({1024: 1, 3072: 32767, 3073: f"ESRI PE String = {FEET.to_wkt('WKT1_ESRI')}"}),
        (US_FOOT, US_FOOT),
    ),
    "pdal string": (keys({1024: 32767, 3073: f"ESRI PE String = {FEET.to_wkt()}"}), (US_FOOT,) * 2),
    "cited unit": (keys({1024: 1, 3073: "PCS Name = Site|LUnits = Foot_US"}), (US_FOOT, US_FOOT)),
    "cited height": (keys({3072: 26910, 4096: 5703, 4097: "NAVD88 (Feet)"}), (1, 0.3048)),
    "wkt and height key": (text(UTM) + keys({1024: 1, 3072: 26910, 4099: 9003}), (1, US_FOOT)),
    "wkt and lone key": (text(UTM) + keys({4099: 9003}), (1, US_FOOT)),
    "keys and height wkt": (text(HEIGHT_IN_FEET) + keys({3072: 26910}), (1, 0.3048)),
    "bad wkt and keys": (text("PROJCS[cut") + keys({3072: 2263}), (US_FOOT, US_FOOT)),
}


@pytest.mark.parametrize(("records", "expected"), UNITS.values(), ids=UNITS)
def test_units_come_from_any_record_and_survive_writing(tmp_path, records, expected):
    scan = read(tmp_path, records)
    expected = expected and pytest.approx(expected, rel=1e-12)
    assert lengths(scan) == expected
    for name in ("b.las", "b.ply", "b.npz"):
        io.write(tmp_path / name, scan)
        assert lengths(io.read(tmp_path / name)) == expected


def test_a_crs_after_the_points_replaces_that_before(tmp_path):
    assert read(tmp_path, text(UTM), 6, extended=text(FEET.to_wkt())).crs == FEET


@pytest.mark.parametrize(("point_format", "expected"), [(1, US_FOOT), (6, 1)])
def test_the_header_decides_between_records_that_disagree(tmp_path, point_format, expected):
    scan = read(tmp_path, text(UTM) + keys({3072: 2263}), point_format)
    assert lengths(scan)[0] == pytest.approx(expected)
    assert "give both" in scan.notes[0]


@pytest.mark.parametrize(
    ("name", "note"), [("depth", "point down"), ("height only", "only the unit of its heights")]
)
def test_what_follows_from_a_crs_is_noted(tmp_path, name, note):
    assert note in read(tmp_path, UNITS[name][0]).notes[0]


LAMBERT = {3075: 8, 3078: 41 + 2 / 60, 3079: 40 + 40 / 60, 3084: -74.0, 3085: 40 + 10 / 60}


@pytest.mark.parametrize(
    ("values", "like", "factor"),
    [
        ({2048: 4269, 3074: 16018}, 26918, 1),
        ({2050: 6269, 3075: 1, 3080: -75.0, 3081: 0.0, 3082: 5e5, 3092: 0.9996}, 26918, 1),
        ({2048: 4269, 3076: 9003, 3086: 984250.0} | LAMBERT, 2263, 1),
        ({2050: 32767, 2056: 7019, 3074: 16018}, 26918, 1),
        ({2056: 32767, 2057: 6378137.0, 2059: 298.257222101, 3074: 16018}, 26918, 1),
        ({3072: 26918, 3076: 9002}, 26918, 0.3048),
    ],
)
def test_a_custom_projection_keeps_its_place_on_earth(tmp_path, values, like, factor):
    crs = read(tmp_path, keys({1024: 1, 3072: 32767} | values)).crs
    found, expected = (pyproj.Proj(c)(-74, 40.7) for c in (crs, pyproj.CRS(like)))
    np.testing.assert_allclose(np.multiply(found, factor), expected, atol=1e-3, rtol=0)


def test_a_custom_mercator_has_its_scale(tmp_path):
    scan = read(tmp_path, keys({1024: 1, 2048: 4326, 3072: 32767, 3075: 7, 3076: 9001}))
    assert ground_scale(scan, 0, 8_362_698) == pytest.approx((0.5, 0.5), rel=0.004)


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (text(pyproj.CRS("EPSG:4326+5773").to_wkt()), "degrees"),
        (keys({1024: 2, 2048: 4326}), "degrees"),
        (keys({1024: 2, 2048: 4326, 3076: 9001, 4099: 9001}), "degrees"),
        (keys({1024: 2}), "degrees"),
        (keys({1024: 3, 2048: 4326, 2052: 9001}), "geocentric"),
    ],
)
def test_degrees_and_geocentric_coordinates_have_no_length(tmp_path, records, cause):
    scan = read(tmp_path, records)
    with pytest.raises(ValueError, match=f"{cause}.*reproject"):
        unit_lengths(scan, None)
    assert unit_lengths(scan, "m").tolist() == [1, 1, 1]


def test_an_unreadable_crs_is_noted(tmp_path):
    scan = read(tmp_path, text("PROJCS[cut"))
    assert scan.crs is None
    assert "cannot be understood" in scan.notes[0]


def spellings(code):
    crs = pyproj.CRS(code)
    texts = [crs.to_wkt(dialect) for dialect in ("WKT1_GDAL", "WKT1_ESRI", "WKT2_2019")]
    bound = texts[0].replace("]],AUTHORITY", "]],TOWGS84[0,0,0,0,0,0,0],AUTHORITY", 1)
    with warnings.catch_warnings(action="ignore"):
        return [crs, *map(crs_from_text, [*texts, bound, crs.to_proj4()])]


@pytest.mark.parametrize("code", [2154, 2193, 2263, 25832, 31467, 32633, 3006, 27572, 2056])
def test_one_system_is_the_same_however_it_is_spelt(code):
    for first, second in itertools.combinations(spellings(code), 2):
        assert same_crs(first, second), (first.srs, second.srs)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("2154", "2154+5720", True),
        ("2154+5720", "2154+5721", False),
        ("2154", "2154+5715", False),
        ("26918+5703", "26918+6360", False),
        ("32632", "32633", False),
        ("32632", "32732", False),
        ("28355", "7855", False),
        ("2263", "32118", False),
        ("4326", "32632", False),
    ],
)
def test_which_systems_differ(first, second, expected):
    first, second = pyproj.CRS(f"EPSG:{first}"), pyproj.CRS(f"EPSG:{second}")
    assert same_crs(first, second) == same_crs(second, first) == expected
    assert not same_crs(first, None)
