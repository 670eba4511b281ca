import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.formats.text import reader

POINTS = [[1.5, 2.25, -3.0], [4.0, 5.5, 6.75]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.txt", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return io.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2.25 -3\n4 5.5 6.75",
        "  1.5   2.25 \t-3 \n\n\n4\t5.5\t6.75\n\n",
        "1.5\t\t2.25\t\t-3\n4\t\t5.5\t\t6.75\n",
        "1.5, 2.25, -3\r\n4, 5.5, 6.75\r\n",
        "1.5,2.25,-3,\r4,5.5,6.75,\r",
        "1,5 2,25 -3\n4 5,5 6,75\n",
        "\ufeffX;Y;Z\r\n1,5;2,25;-3\r\n;;\r\n4;5,5;6,75\r\n",
        "sep=;\nx;y;z\n1.5;2.25;-3\n4;5.5;6.75\n",
        "x|y|z\n15e-1|+2.25|\N{MINUS SIGN}3\n4.|5.5|6.75\n",
        '"x","y","z"\n"1,5","2,25","-3"\n"4","5,5","6,75"\n',
        "z,x,y\n-3,1.5,2.25\n6.75,4,5.5\n",
        "Point,Northing,Easting,Elevation\n1,2.25,1.5,-3\nCP2,5.5,4,6.75\n",
        ",x,y,z\n0,1.5,2.25,-3\n1,4,5.5,6.75\n",
        "//X,Y,Z\n2\n1.5,2.25,-3\n4,5.5,6.75\n",
        "# y x z\n2.25 1.5 -3\n5.5 4 6.75\n",
        "# x y z in metres\n1.5 2.25 -3 # checked\n// 0 0 0\n#9 9 9\n4 5.5 6.75\n",
        "2\n1.5 2.25 -3\n4 5.5 6.75\n",
        "# Source: our scanner\n1.5 2.25 -3\n4 5.5 6.75\n",
        "Survey of 2024, east field\n\n1.5 2.25 -3\n4 5.5 6.75\n",
        "Survey 12,,\n,,\nX (m),Y (m),Z (m)\n1.5,2.25,-3\n4,5.5,6.75\n",
        "Exported 2024 01 05\nx,y,z\n1.5,2.25,-3\n4,5.5,6.75\n",
        "Exported 2024 01 05\nx y z\n1.5 2.25 -3\n4 5.5 6.75\n",
        "x,y,z\nm,m,m\n1.5,2.25,-3\nx,y,z\n4,5.5,6.75\n",
        "X (m)  Y (m)  Z (m)\n1.5 2.25 -3\n4 5.5 6.75\n",
        "kerb 1.5 2.25 -3\ntree 4 5.5 6.75\n",
        'x,y,z,note\n1.5,2.25,-3,"a 1 2 3, ""b""\n\n# c"\n4,5.5,6.75,\n',
    ],
)
def test_text_as_people_save_it(read, text):
    assert read(text).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n\n4 5\n", "line 3 has 2 values where 3"),
        ("1 2\n4 5 6\n7 8 9\n", "line 1 has 2 values"),
        ("1 2 3\n1 2 3\n4 5 6 7\n", "line 3 has 4 values"),
        ("x,y,z\n1,2,3\n4,,6\n", "line 3 has an empty y"),
        ("1.5,,3\n4,5,6\n", "line 1 has an empty y"),
        ("x\ty\tz\ti\n1\t2\t3\t4\n\t2\t3\t4\n", "line 3 has an empty x"),
        ("x,y,z\n#N/A,2,3\n4,5,6\n", "line 2 has '#N/A' for x"),
        ("x,y,z\n1,2,3\n1_0,2,3\n", "line 3 has '1_0' for x"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values where 3"),
        ("1,5,2,25,3,0\n", "commas could mark decimals"),
        ("x;y;z\n1,5;2;3\n1.234;2;3\n", "mixes decimal marks"),
        ("1,234\t5,678\t9\n", "decimals or thousands"),
        ("1 10.5 20.5 3.5\n2 11.5 21.5 3.5\n", "point number or x.*--columns"),
        ("0,1,2\n1.5,2.5,3.5\n", "line 1 could be a point or column numbers"),
        ("lat,lon,alt\n1,2,3\n", "line 1 looks like a header.*--columns"),
        ("# lon lat alt\n# ---\n1.5 2 3\n", "line 1 looks like a header.*--columns"),
        ("// id,lon,lat,alt\n7.5,1.5,2,3\n", "line 1 looks like a header"),
        ("1 2 3\n4 5\x006\n", "line 2 holds a NUL byte"),
        ("1.5 2 3 4\n\n1.5 2 3 4\n1.5 2  3\n", "line 4 has 3 values where 4"),
        ("x;y;z\n\n1;2;3\n;;\n4;b;6\n", "line 5 has 'b' for y"),
        ('x,y,z,a\n1,2,3,"b\nc"\n4,5,f,g\n', "line 4 has 'f' for z"),
        ("x,y\n1,2\n", "no z coordinate"),
        ("x,y,z,x\n1,2,3,4\n", "two fields are both named 'x'"),
        ("x,y,height,elevation\n1,2,3,4\n", "both 'height' and 'elevation' could be z"),
        ("# order is y x z\n1 2 3\n", "line 1 gives an order"),
        ("id,x,y,z\n#1,1,2,3\n#2,1,2,3\n", "line 2 could be a point or a comment"),
        ("3\n1 2 3\n4 5 6\n", "says 3 points but it holds 2"),
        ('x,y,z,a\n1,2,3,"open\n4,5,6,b\n', "line 2 has a quotation mark"),
        ('x,y,z\n1,2,3\n"4"5,6,7\n', "line 3 has a quotation mark"),
        ("x,y,z\n1,2,3\n0x10,2,3\n", "line 3 has '0x10' for x"),
        ("Dear reader\n", "no row of three numbers"),
        ("\n \n", "only blank lines"),
        ("x,y,z\n1,2,3\n".encode("utf-16"), "save it as UTF-8"),
        pytest.param("1 2 3\n" + "4 " * 100_000, "line 2 is longer than the limit", id="long"),
        pytest.param("1.5 " * 5000, "the limit is 4,096", id="wide"),
    ],
)
def test_unclear_or_faulty_text_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(io.FileError, match=cause):
        read(text)


def test_columns_name_a_file_without_a_header(read):
    text = "1 2.25 1.5 -3 7\n2 5.5 4 6.75 9\n"
    scan = read(text, columns="_,y,x,z,Label")
    assert scan.points.tolist() == POINTS
    assert {name: values.tolist() for name, values in scan.fields.items()} == {"label": [7, 9]}
    with pytest.raises(io.FileError, match="5 columns, but --columns names 3"):
        read(text, columns=["x", "y", "z"])
    with pytest.raises(io.FileError, match="must name x, y and z"):
        read(text, columns="a,b,c,d,e")


def test_columns_replace_only_a_header_without_coordinates(read):
    assert read("b,a,c\n2,1,3\n", columns="y,x,z").points.tolist() == [[1, 2, 3]]
    scan = read("x,y,z\n1,2,3\n", columns="y,x,z")
    assert scan.points.tolist() == [[1, 2, 3]]
    assert "--columns is not used" in scan.notes[0]


def test_unnamed_columns_get_no_meaning(read):
    scan = read("1.5 2 3 0 0 1\n")
    assert list(scan.fields) == ["column_4", "column_5", "column_6"]
    assert "--columns" in scan.notes[0]


def test_pts_has_known_columns_and_a_count_before_each_scan(read):
    scan = read("1\n1.5 2.25 -3 -900 255 0 0\n1\n4 5.5 6.75 12 0 0 255\n", "a.pts")
    assert scan.points.tolist() == POINTS
    assert scan.fields["intensity"].tolist() == [-900, 12]
    assert scan.fields["blue"].tolist() == [0, 1]


def test_values_keep_their_meaning(read):
    scan = read("x,y,z,gap,time,id\nnan,2,3,,1700000000000000001,1_2\n4,5,6,0.5,2,3\n")
    assert np.isnan(scan.points[0, 0])
    np.testing.assert_array_equal(scan.fields["gap"], [np.nan, 0.5])
    assert scan.fields["time"].tolist() == [1700000000000000001, 2]
    assert scan.fields["id"].tolist() == ["1_2", "3"]


def test_blocks_leave_no_trace(read, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 64)
    text = "x,y,z,id\n" + "".join(f"{row},0,0,00{row}\n" for row in range(300))
    scan = read(text + '300,0,0,"two\nlines"\n' * 20)
    assert scan.points[:, 0].tolist() == [*range(300), *[300] * 20]
    assert scan.fields["id"][[7, -1]].tolist() == ["007", "two\nlines"]
    with pytest.raises(io.FileError, match="line 303 has 2 values"):
        read(text + "\n1,2\n")
    with pytest.raises(io.FileError, match=r"line 302 has '1\.234' for x, with another decimal"):
        read("x;y;z\n" + "1,5;2;3\n" * 300 + "1.234;2;3\n")


@pytest.mark.parametrize(("last", "dtype"), [(7, "int32"), (2**40, "int64"), (0.5, "float64")])
def test_a_columns_type_suits_its_last_block_too(read, monkeypatch, last, dtype):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 64)
    values = read("x y z n\n" + "1 2 3 4\n" * 50 + f"1 2 3 {last}\n").fields["n"]
    assert (values.dtype, values.tolist()) == (dtype, [4] * 50 + [last])


@pytest.mark.parametrize(
    ("delimiter", "half"), [(";", "0.5"), (";", "0,5"), ("\t", "0,5"), (" ", "0,5"), (",", "0.5")]
)
@pytest.mark.parametrize("block", [64, 1 << 20])
def test_the_first_decimal_mark_may_come_late(read, monkeypatch, block, delimiter, half):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block)
    text = "x y z\n" + "1 2 3\n" * 300 + f"1 2 {half}\n"
    assert read(text.replace(" ", delimiter)).points[-2:].tolist() == [[1, 2, 3], [1, 2, 0.5]]


@pytest.mark.parametrize("ending", ["", "# the end\n"], ids=["by block", "by line"])
@pytest.mark.parametrize("delimiter", [",", " , ", "\t", " ", "   "])
def test_both_ways_of_splitting_give_the_same_cells(read, delimiter, ending):
    rows = ["x|y|z|n|word", '1|2|3|NA|"a ""b"", c"', "", "x|y|z|n|word", '4|5|6|+7|""']
    for text, count in (("\n".join(rows), 2), ("\n".join(rows[:3]), 1)):
        fields = read(f"{text}\n{ending}".replace("|", delimiter)).fields
        np.testing.assert_array_equal(fields["n"], [np.nan, 7][:count])
        assert fields["word"].tolist() == ['a "b", c', ""][:count]


def test_a_remark_ends_a_row_of_numbers_but_not_a_cell_of_text(read):
    assert read("x,y,z,n\n1,2,3,4 # checked\n").fields["n"].tolist() == [4]
    assert read("x,y,z,n\n1,2,3,pole # 4\n").fields["n"].tolist() == ["pole # 4"]


def test_identifiers_keep_their_zeros_and_codes_stay_numbers(read):
    fields = read("x,y,z,plot,class,area\n1,2,3,007,02,0.5\n4,5,6,12,06,0\n").fields
    assert {name: values.tolist() for name, values in fields.items()} == {
        "plot": ["007", "12"],
        "classification": [2, 6],
        "area": [0.5, 0],
    }


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t", " ", "   "])
@pytest.mark.parametrize("word", ["oak", '"red  oak, old"', "#ff00aa", '""'])
def test_rows_with_words_are_left_to_arrow(read, monkeypatch, delimiter, word):
    monkeypatch.delattr("pointcarlo.io.formats.text.table._irregular_cells")
    scan = read(f"x|y|z|kind|n\n1|2|3|{word}|4\n\n5|6|7|ash|8\n".replace("|", delimiter))
    assert scan.fields["kind"].tolist() == [word.strip('"'), "ash"]
    assert scan.fields["n"].tolist() == [4, 8]


def test_a_lone_inch_mark_opens_no_quotation(read):
    text = 'x y z kind\n1 2 3 5"pipe\n# "old\n4 5 6 "a  b"\n7 8 9 6"pipe\n'
    assert read(text).fields["kind"].tolist() == ['5"pipe', "a  b", '6"pipe']
