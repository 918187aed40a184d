"""Writing pairs so that a kill or a power cut at any moment leaves only whole ones.

Files are first written to the drive's `staging` folder. A commit syncs them, appends their rows to
the index, and only then renames them into the city's folder. `recover` finishes a commit that was
cut short: a staged file that the index vouches for is moved into place, and any other is removed.
"""

import errno
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import CLOSED, OPEN, Drive, dataset_lock
from depthrig.dataset.index import Row, checksum, format_rows
from depthrig.formats.files import sync
from depthrig.formats.layout import SUFFIXES, drive_folders, pair_path

STAGING = "staging"


class DriveWriter:
    """The only writer of a drive, as a context manager. `add` and `commit` may run in two threads.

    Leaving the context commits what was added and compacts the index. The caller sets
    `drive.info["state"]`. If `live`, pairs that cannot be stored become `disk_error` rows, and
    `problem` says why.
    """

    def __init__(self, drive: Drive, *, live: bool = False) -> None:
        self.drive, self._live = drive, live
        self.problem, self.given_up = "", 0
        self.statuses: Counter[str] = Counter()
        self._status: dict[int, str] = {}
        self._staged: list[tuple[Row, list[str]]] = []
        self._guard = threading.Lock()

    def __enter__(self) -> "DriveWriter":
        with ExitStack() as stack:
            stack.enter_context(self.drive.lock())
            rows = recover(self.drive)
            self.drive.save_rows(rows)  # as an editor may have saved it, it cannot be appended to
            self._status = {row.frame: row.status for row in rows}
            self.statuses = Counter(self._status.values())
            (self.drive.folder / STAGING).mkdir(exist_ok=True)
            self._held = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._held:
            self.commit()
            recover(self.drive)

    def status_of(self, frame: int) -> str | None:
        return self._status.get(frame)

    def add(self, row: Row, files: dict[str, bytes]) -> None:
        """Stage a frame's row and files, by kind; it replaces any earlier row of that frame.

        The files' checksums are set here. A row with no name gets a free one. A row that has a name
        keeps it: its files are replaced, and those whose checksum is None are removed.
        """
        try:
            for kind, content in files.items():
                staged_path(self.drive, row, kind).write_bytes(content)
                setattr(row, f"{kind}_crc32", checksum(content))
        except OSError:
            for kind in files:
                staged_path(self.drive, row, kind).unlink(missing_ok=True)
            raise
        with self._guard:
            self._staged.append((row, list(files)))

    def commit(self) -> None:
        """Make everything added so far durable and visible. After an OSError it can be called again."""
        with self._guard:
            batch = self._staged.copy()
        if not batch:
            return
        drive = self.drive
        new = [(row, kinds) for row, kinds in batch if kinds and row.name is None]
        try:
            moves, cities = self._prepare(batch)
            self.problem = "" if new else self.problem
        except OSError as error:
            if not self._live or not new:
                raise
            self._give_up(new, error)
            moves, cities = self._prepare(batch)
        with dataset_lock(drive.root):
            renewed = [row for row, _ in batch if row.name is not None]
            self._name([row for row, kinds in new if kinds])
            self._append([row for row, _ in batch])
            for row in renewed:
                _remove_unlisted(drive, row)
            for path, row, kind in moves:
                path.replace(drive.path(row, kind))
        for folder in cities:
            sync(folder)
        with self._guard:
            del self._staged[: len(batch)]
        statuses = self.statuses.copy()
        for row, _ in batch:
            if row.frame in self._status:
                statuses[self._status[row.frame]] -= 1
            statuses[row.status] += 1
            self._status[row.frame] = row.status
        self.statuses = +statuses

    def _prepare(self, batch: list[tuple[Row, list[str]]]) -> tuple[list[tuple[Path, Row, str]], set[Path]]:
        """The files to move and their cities, synced and seen to be usable before the index names them."""
        staging, moves = self.drive.folder / STAGING, []
        for row, kinds in batch:
            # The image comes last, so whoever sees it finds the labels too.
            for kind in sorted(kinds, key="image".__eq__):
                if (path := staged_path(self.drive, row, kind)).exists() or row.name is None:
                    sync(path)
                    moves.append((path, row, kind))
        if moves:
            sync(staging)
        cities = {self.drive.root / row.city for row, kinds in batch if kinds}
        for folder in cities:
            folder.mkdir(exist_ok=True)
            if not os.access(folder, os.W_OK) or folder.stat().st_dev != staging.stat().st_dev:
                raise OSError(errno.EACCES, "it is read-only, or on another disk", str(folder))
        return moves, cities

    def _give_up(self, pairs: list[tuple[Row, list[str]]], error: OSError) -> None:
        """A sync that failed may succeed the next time with the bytes gone, so it is not tried again."""
        self.problem = f"pairs cannot be stored ({error}); the raw log is kept"
        self.given_up += len(pairs)
        for row, kinds in pairs:
            row.status = "disk_error"
            row.drop_files()
            while kinds:
                with suppress(OSError):
                    staged_path(self.drive, row, kinds.pop()).unlink()

    def _name(self, rows: list[Row]) -> None:
        taken: set[int] = set()
        for row in rows:
            row.name = free_name(self.drive.root, row.city, row.stamp_ns, taken)
            taken.add(row.name)

    def _append(self, rows: list[Row]) -> None:
        size = self.drive.index_path.stat().st_size
        try:
            with self.drive.index_path.open("ab") as index:
                index.write(format_rows(rows, header=False).encode())
                index.flush()
                os.fsync(index.fileno())
        except OSError:
            os.truncate(self.drive.index_path, size)
            raise


def free_name(root: Path, city: str, stamp_ns: int, taken: set[int]) -> int:
    """The stamp, or the next nanosecond that is neither in `taken` nor in the city's folder."""
    name = stamp_ns
    while name in taken or any(pair_path(root, city, name, kind).exists() for kind in ("image", "depth")):
        name += 1
    return name


def recover(drive: Drive) -> list[Row]:
    """Finish what a writer left, compact the index and return its rows. Hold the drive's lock."""
    rows = drive.rows()
    staging = drive.folder / STAGING
    if staging.exists():
        left = {path.name for path in staging.iterdir()}
        for row in rows if left else ():
            for kind, crc in row.checksums().items():
                path = staged_path(drive, row, kind)
                if path.name in left and checksum(path.read_bytes()) == crc:
                    _remove_unlisted(drive, row)
                    drive.path(row, kind).parent.mkdir(exist_ok=True)
                    path.replace(drive.path(row, kind))
        for path in staging.iterdir():
            path.unlink()
        drive.save_rows(rows)
        staging.rmdir()
    return rows


def interrupted_drives(root: Path) -> Iterator[Drive]:
    """The drives whose writer died. Each is locked until the next is asked for."""
    for folder in drive_folders(root):
        if (folder / STAGING).exists():
            with suppress(DepthrigError), (drive := Drive(folder)).lock():
                yield drive


def close_interrupted(root: Path) -> list[str]:
    """Recover the drives whose writer died, and return their names. A live drive is marked closed."""
    names = []
    for drive in interrupted_drives(root):
        if drive.info["state"] == OPEN and "fingerprint" not in drive.info:
            drive.info.update(state=CLOSED, interrupted=True)
        with suppress(DepthrigError):
            recover(drive)
            names.append(drive.id)
    return names


def staged_path(drive: Drive, row: Row, kind: str) -> Path:
    return drive.folder / STAGING / f"{row.frame}.{kind}"


def _remove_unlisted(drive: Drive, row: Row) -> None:
    for kind in SUFFIXES.keys() - row.checksums().keys():
        drive.path(row, kind).unlink(missing_ok=True)
