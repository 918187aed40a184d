"""Reading small files within a limit, and writing files that survive a power cut."""

import os
from pathlib import Path

from depthrig.core.errors import DepthrigError

TEXT_LIMIT_BYTES = 1 << 20


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    if path.stat().st_size > limit_bytes:
        raise DepthrigError(f"{path} is over the limit of {limit_bytes / 2**20:g} MiB for a file of its kind")
    return path.read_bytes()


def read_text(path: Path, limit_bytes: int = TEXT_LIMIT_BYTES) -> str:
    try:
        return read_bytes(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DepthrigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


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
