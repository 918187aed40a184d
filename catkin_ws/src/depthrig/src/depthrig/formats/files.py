"""Finding files, reading them within a limit, and writing files that survive a power cut."""

import io
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from depthrig.core.errors import DepthrigError

TEXT_LIMIT_BYTES = 1 << 20


def list_files(folder: Path, suffixes: Collection[str], *, nested: bool = False) -> list[Path]:
    """Those with one of these endings, in any case, sorted. Hidden files and folders are passed over."""
    found: list[Path] = []
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if nested and not name.startswith(".")]
        paths = (Path(place, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)


def check_size(what: object, size: int, limit_bytes: int) -> None:
    if size > limit_bytes:
        raise DepthrigError(f"{what} is over the limit of {limit_bytes / 2**20:g} MiB for its kind")


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    with path.open("rb") as file:
        check_size(path, size := os.fstat(file.fileno()).st_size, limit_bytes)
        content = file.read(size or limit_bytes + 1)  # a pipe has no size
    check_size(path, len(content), limit_bytes)
    return content


def read_text(path: Path, limit_bytes: int = TEXT_LIMIT_BYTES) -> str:
    """UTF-8, less any byte-order mark, with every kind of line end as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit_bytes)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise DepthrigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, limit_bytes: int = TEXT_LIMIT_BYTES) -> Any:
    try:
        return json.loads(read_text(path, limit_bytes))
    except (ValueError, RecursionError) as error:
        raise DepthrigError(f"{path} is damaged: it is not JSON ({error})") from None


class BoundedReader(io.BufferedReader):
    """For a library that reads a record whole, however large a damaged header says it is."""

    def __init__(self, path: Path, limit_bytes: int) -> None:
        super().__init__(io.FileIO(path))
        self._what, self._limit_bytes = f"{path} is damaged, or has a record that", limit_bytes

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            size = max(os.fstat(self.fileno()).st_size - self.tell(), 0)
        check_size(self._what, size, self._limit_bytes)
        return super().read(size)


def write_atomic(path: Path, content: bytes | str) -> None:
    """Replace a file so that it is whole, old or new, at every moment."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
