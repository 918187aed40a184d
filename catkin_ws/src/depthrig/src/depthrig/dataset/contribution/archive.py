"""The contribution's tar: a small dataset, its papers, and sums that `sha256sum -c` reads."""

import hashlib
import re
import shutil
import tarfile
from pathlib import Path

from tqdm import tqdm

from depthrig.core.errors import DepthrigError
from depthrig.dataset.contribution.withdrawals import WITHDRAWALS
from depthrig.dataset.drive import INFO_LIMIT_BYTES
from depthrig.dataset.index import INDEX_LIMIT_BYTES
from depthrig.formats.files import TEXT_LIMIT_BYTES, BoundedReader, check_size
from depthrig.formats.layout import DRIVES, SUFFIXES, city_slug
from depthrig.formats.output import add_member, forget_members

SUMS, LICENCE, DATASHEET = "SHA256SUMS", "LICENSE", "DATASHEET.md"
PICTURE_LIMIT_BYTES = 64 << 20
MEMBER_LIMIT = 2_000_000
SPARE_BYTES = 256 << 20  # left free on the disk
# Every name that a contribution may hold, and the most bytes for each.
_ALLOWED = {
    rf"(?P<city>[^/]+)/[0-9]{{1,19}}({'|'.join(map(re.escape, SUFFIXES.values()))})": PICTURE_LIMIT_BYTES,
    rf"{DRIVES}/[0-9A-Za-z][0-9A-Za-z_-]{{0,99}}/drive\.json": INFO_LIMIT_BYTES,
    rf"{DRIVES}/[0-9A-Za-z][0-9A-Za-z_-]{{0,99}}/frames\.csv": INDEX_LIMIT_BYTES,
    f"{LICENCE}|{re.escape(DATASHEET)}": TEXT_LIMIT_BYTES,
    re.escape(WITHDRAWALS): INFO_LIMIT_BYTES,
    SUMS: INDEX_LIMIT_BYTES,
}


class ArchiveWriter:
    """Adds members to an open tar; `finish` adds their sums."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._sums: list[str] = []

    def add(self, name: str, content: bytes | str) -> None:
        content = content.encode() if isinstance(content, str) else content
        add_member(self._tar, name, content)
        self._sums.append(f"{hashlib.sha256(content).hexdigest()}  {name}\n")

    def finish(self) -> None:
        add_member(self._tar, SUMS, "".join(self._sums).encode())


def unpack(path: Path, folder: Path) -> None:
    """Verify a contribution while writing it into an empty folder. Only plain files with known names pass."""
    size = path.stat().st_size
    if size + SPARE_BYTES > shutil.disk_usage(folder).free:
        raise DepthrigError(f"there is no room on the dataset's disk for {path}'s {size / 1e9:.1f} GB")
    sums: dict[str, str] = {}
    listing, last = None, "its start"
    try:
        with (
            BoundedReader(path, INDEX_LIMIT_BYTES) as file,
            tarfile.open(fileobj=file, mode="r:") as tar,
            tqdm(total=size, unit="B", unit_scale=True, disable=None, leave=False) as bar,
        ):
            for count, member in enumerate(iter(tar.next, None)):
                forget_members(tar)
                if count == MEMBER_LIMIT:
                    raise DepthrigError(f"{path} has over {MEMBER_LIMIT:,} members")
                if member.isdir():
                    continue
                last = _checked_name(member, path)
                if last in sums:
                    raise DepthrigError(f"{path} holds {last} twice")
                content = tar.extractfile(member).read()  # type: ignore[union-attr]
                bar.update(member.size)
                sums[last] = hashlib.sha256(content).hexdigest()
                if last == SUMS:
                    listing = content.decode(errors="replace")
                else:
                    (folder / last).parent.mkdir(parents=True, exist_ok=True)
                    (folder / last).write_bytes(content)
    except tarfile.TarError as error:
        raise DepthrigError(f"{path} is not a whole, uncompressed tar: {error}, at {last}") from None
    if listing is None:
        raise DepthrigError(
            f"{path} has no {SUMS}: it is not a contribution, or is cut off or damaged after {last}"
        )
    del sums[SUMS]
    listed = {line[66:]: line[:64] for line in listing.splitlines()}
    bad = [
        name
        for name in sums | listed | dict.fromkeys((LICENCE, DATASHEET))
        if sums.get(name, 0) != listed.get(name)
    ]
    if bad:
        raise DepthrigError(f"{path}: {len(bad)} member(s) missing or unlike {SUMS}: {str(bad[:10])[1:-1]}")


def _checked_name(member: tarfile.TarInfo, path: Path) -> str:
    name = member.name.removeprefix("./")
    if not member.isfile() or member.issparse() or member.size < 0:
        raise DepthrigError(f"{path}: {name[:200]!r} is a link or a special file; only plain files are taken")
    for pattern, limit in _ALLOWED.items():
        if (match := re.fullmatch(pattern, name)) and _is_city(match.groupdict().get("city", "a")):
            check_size(f"{path}: {name}", member.size, limit)
            return name
    raise DepthrigError(f"{path}: {name[:200]!r} is not a path that a contribution may hold")


def _is_city(name: str) -> bool:
    try:
        return name == city_slug(name)
    except DepthrigError:
        return False
