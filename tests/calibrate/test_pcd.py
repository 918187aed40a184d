import struct

import lzf
import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.formats.pcd import read_cloud, read_pcd

POINTS = np.array([[1.5, -2, 0.25, 7], [0, 0, 0, 0], [np.nan, 3, 4, 200]] * 20, np.float32)
HEADER = (
    "# .PCD v0.7\nVERSION .7\nFIELDS x y z _ intensity\nSIZE 4 4 8 1 2\nTYPE F F F U U\nCOUNT 1 1 1 3 1\n"
    "WIDTH 0\nHEIGHT 0\nPOINTS 60\nDATA {}\n"
)


def encode(kind):
    if kind == "ascii":
        body = "".join(f"{x} {y} {z} 0 0 0 {i:.0f}\n" for x, y, z, i in POINTS).encode()
    elif kind == "binary":
        body = b"".join(struct.pack("<ffd3xH", x, y, z, int(i)) for x, y, z, i in POINTS)
    else:
        x, y, z, i = POINTS.T
        plain = x.tobytes() + y.tobytes() + z.astype("<f8").tobytes() + bytes(180) + i.astype("<u2").tobytes()
        packed = lzf.compress(plain)
        body = struct.pack("<II", len(packed), len(plain)) + packed
    return HEADER.format(kind).encode() + body


@pytest.mark.parametrize("kind", ["ascii", "binary", "binary_compressed"])
def test_each_encoding_gives_the_points_and_refuses_a_cut_file(tmp_path, kind):
    path = tmp_path / "a.PCD"
    path.write_bytes(encode(kind) + (b"" if kind == "ascii" else bytes(500)))  # PCL pads to a page
    np.testing.assert_array_equal(read_cloud(path), POINTS)
    path.write_bytes(encode(kind)[:-30])
    with pytest.raises(DepthrigError, match="not a whole PCD"):
        read_cloud(path)


@pytest.mark.parametrize(("end", "gap"), [(b"\r\n", b"\t"), (b"\r", b","), (b"\n", b", ")])
def test_text_as_editors_save_it(tmp_path, end, gap):
    path = tmp_path / "a.pcd"
    header, data, body = encode("ascii").partition(b"DATA ascii")
    path.write_bytes(b"\xef\xbb\xbf" + (header + data + body.replace(b" ", gap)).replace(b"\n", end))
    np.testing.assert_array_equal(read_cloud(path), POINTS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a PCD"),
        (bytes(range(256)) * 9, "not a PCD"),
        (encode("binary").replace(b"POINTS 60", b"POINTS 9999999999"), "limit"),
        (encode("binary").replace(b"x y z", b"a b c"), "x, y and z are needed"),
        (
            encode("ascii")
            .replace(b".0 ", b",0 ")
            .replace(b".5 ", b",5 ")
            .replace(b".25", b",25")
            .replace(b"nan", b"1,0"),
            "decimal points",
        ),
    ],
    ids=["empty", "noise", "huge", "fields", "commas"],
)
def test_bad_files_name_the_cause(tmp_path, data, message):
    (tmp_path / "a.pcd").write_bytes(data)
    with pytest.raises(DepthrigError, match=message):
        read_cloud(tmp_path / "a.pcd")


def test_npy_needs_four_columns(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.c_[POINTS, np.ones((60, 2))])
    np.testing.assert_array_equal(read_cloud(path), POINTS)
    np.save(path, POINTS[:, :3])
    with pytest.raises(DepthrigError, match="reflectivity"):
        read_cloud(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DepthrigError, match="not a whole"):
        read_cloud(path)


def test_real_files(shared_data):
    assert read_cloud(shared_data / "livox-mid40-mlcc/1/10.pcd").shape == (240887, 4)
    road = read_cloud(shared_data / "livox-horizon-road/lidar/1/1589168946_0.pcd")
    np.testing.assert_allclose(road[0], [19.003, -6.559, 1.052, 3], rtol=1e-6)
    assert read_pcd(shared_data / "chessboard-vlp16/pcd/pose1_full.pcd")["ring"].max() == 15
