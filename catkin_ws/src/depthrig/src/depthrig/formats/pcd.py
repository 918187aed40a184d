"""Point clouds on disk: PCL's .pcd (ascii, binary, binary_compressed) and .npy tables."""

import io
import re
import struct
import warnings
from pathlib import Path

import lzf
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import check_size, read_bytes

CLOUD_SUFFIXES = (".npy", ".pcd")
CLOUD_LIMIT_BYTES = 1 << 30
_HEADER_BYTES = 1 << 16
_HEADER_END = re.compile(rb"(?i)[\r\n]\s?DATA[ \t]+\w+[ \t]*(\r\n?|\n|$)")
_PLAIN_SEPARATORS = bytes.maketrans(b",\r", b" \n")
_REFLECTIVITY_FIELDS = ("intensity", "reflectivity", "reflectance", "i")


def read_cloud(path: Path) -> np.ndarray:
    """Read a .pcd or .npy cloud as (N, 4) float32: x, y, z in metres, and reflectivity in the file's scale.

    Points keep their order, and no-echo points (zeros or NaN) stay in. A .pcd with no reflectivity gives 0.
    """
    if path.suffix.lower() == ".npy":
        return _read_npy(path)
    fields = read_pcd(path)
    if not {"x", "y", "z"} <= fields.keys():
        raise DepthrigError(f"{path} has the fields {' '.join(fields)}, but x, y and z are needed")
    names = ["x", "y", "z", *(name for name in _REFLECTIVITY_FIELDS if name in fields)][:4]
    cloud = np.zeros((len(fields["x"]), 4), np.float32)
    for column, name in enumerate(names):
        if fields[name].ndim != 1:
            raise DepthrigError(f"{path} holds several values of {name} for each point, but one is needed")
        cloud[:, column] = fields[name]
    return cloud


def read_pcd(path: Path) -> dict[str, np.ndarray]:
    """Read every field of a .pcd file, by lower-case name: (N,), or (N, COUNT) where COUNT is over 1."""
    content = read_bytes(path, CLOUD_LIMIT_BYTES)
    if not (end := _HEADER_END.search(content, 0, _HEADER_BYTES)):
        raise DepthrigError(f"{path} is not a PCD file: it has no header with a DATA line")
    lines = map(str.split, content[: end.end()].decode("utf-8-sig", "replace").splitlines())
    header = {words[0].upper(): words[1:] for words in lines if words}
    try:
        names = [name.lower() for name in header["FIELDS"]]
        record = _record_type(header)
        # Some writers leave WIDTH and HEIGHT at 0; old ones give no POINTS.
        count = int(header["POINTS"][0]) if "POINTS" in header else _width_by_height(header)
        if count < 0 or not record.itemsize:
            raise ValueError("POINTS is negative, or a point has no size")
        check_size(f"{path}, with {count:,} points,", count * record.itemsize, CLOUD_LIMIT_BYTES)
        columns = _DECODERS[header["DATA"][0].lower()](memoryview(content)[end.end() :], record, count)
    except KeyError as error:
        raise DepthrigError(f"{path} is not a PCD file: missing or unknown {error}") from error
    except (ValueError, TypeError, IndexError, struct.error) as error:
        raise DepthrigError(f"{path} is not a whole PCD file: {error}") from error
    return {
        name: column[:, 0] if column.shape[1] == 1 else column
        for name, column in zip(names, columns, strict=True)
        if name != "_"
    }


def _read_npy(path: Path) -> np.ndarray:
    check_size(path, path.stat().st_size, CLOUD_LIMIT_BYTES)
    try:
        table = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError) as error:
        raise DepthrigError(f"{path} is not a whole .npy file of numbers: {error}") from error
    if table.ndim != 2 or table.shape[1] < 4 or table.dtype.kind not in "fiu":
        raise DepthrigError(
            f"{path} has shape {table.shape} and type {table.dtype}, but a cloud needs one row of numbers"
            " for each point, starting with x, y, z and reflectivity"
        )
    return np.array(table[:, :4], np.float32)


def _width_by_height(header: dict[str, list[str]]) -> int:
    return int(header["WIDTH"][0]) * int(header["HEIGHT"][0])


def _record_type(header: dict[str, list[str]]) -> np.dtype:
    """Fields are numbered, because PCL calls every stretch of padding `_`."""
    counts = header.get("COUNT", ["1"] * len(header["FIELDS"]))
    layout = zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
    return np.dtype(
        [
            (str(index), f"<{kind.lower()}{int(size)}", (int(count),))
            for index, (_, kind, size, count) in enumerate(layout)
        ]
    )


def _check_count(found: int, count: int) -> None:
    if found < count:
        raise ValueError(f"it ends after {found} of its {count} points")


def _decode_ascii(body: memoryview, record: np.dtype, count: int) -> list[np.ndarray]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # numpy warns about a cloud with no points
        table = np.loadtxt(io.BytesIO(bytes(body).translate(_PLAIN_SEPARATORS)), ndmin=2)[:count]
    _check_count(len(table), count)
    ends = np.cumsum([record[name].shape[0] for name in record.names or ()])
    if count and table.shape[1] != ends[-1]:
        raise ValueError(f"its header needs {ends[-1]} numbers on a line, written with decimal points")
    return np.split(table.reshape(count, ends[-1]), ends[:-1], axis=1)


def _decode_binary(body: memoryview, record: np.dtype, count: int) -> list[np.ndarray]:
    _check_count(len(body) // record.itemsize, count)
    table = np.frombuffer(body, record, count)
    return [table[name] for name in record.names or ()]


def _decode_compressed(body: memoryview, record: np.dtype, count: int) -> list[np.ndarray]:
    """One LZF block that holds the fields one after another."""
    packed_size, size = struct.unpack_from("<II", body)
    if size != count * record.itemsize:
        raise ValueError(f"its block holds {size} bytes, but its header describes {count * record.itemsize}")
    data = (lzf.decompress(bytes(body[8 : 8 + packed_size]), size) or b"") if size else b""
    _check_count(len(data) // record.itemsize, count)
    columns, offset = [], 0
    for name in record.names or ():
        columns.append(np.frombuffer(data, record[name], count, offset))
        offset += count * record[name].itemsize
    return columns


_DECODERS = {"ascii": _decode_ascii, "binary": _decode_binary, "binary_compressed": _decode_compressed}
