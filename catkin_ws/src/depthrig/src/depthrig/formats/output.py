"""Large outputs that appear only when they are whole."""

import io
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthrig.core.errors import DepthrigError


@contextmanager
def new_output(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """A hidden path at which to build a file or a folder. It becomes `path` if the block succeeds."""
    if path.exists() and not replace and (path.is_file() or any(path.iterdir())):
        raise DepthrigError(f"{path} exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=path.parent) as scratch:
        partial = Path(scratch, path.name or "output")
        yield partial
        partial.replace(path)


def add_member(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    """Add a plain file that tells nothing of its owner or of when it was made."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
    forget_members(tar)


def forget_members(tar: tarfile.TarFile) -> None:
    """tarfile keeps every header that it reads or writes, which one pass through a tar does not need."""
    tar.members.clear()  # type: ignore[attr-defined]
