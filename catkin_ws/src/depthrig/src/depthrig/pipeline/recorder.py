"""Recording a drive: what the collector and `ingest` share.

Three threads: one writes the raw log, one pairs and labels, and one syncs both to the disk. The log
comes first, so a frame that labelling has no time for can still be labelled afterwards.
"""

import errno
import logging
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue

from depthrig.core.camera import Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.scan import Fix, Scan
from depthrig.dataset.drive import CLOSED, Drive
from depthrig.dataset.index import PAIR
from depthrig.dataset.writer import DriveWriter
from depthrig.formats import messages
from depthrig.formats.layout import city_slug
from depthrig.formats.messages import Message, MessageError
from depthrig.formats.rawlog import LogWriter
from depthrig.pipeline.events import Break, Pairing, Unpaired
from depthrig.pipeline.gaps import Gaps
from depthrig.pipeline.health import REASONS, Health, Status
from depthrig.pipeline.intake import Intake
from depthrig.pipeline.labeller import Labeller, Pair
from depthrig.pipeline.mailbox import Mailbox
from depthrig.pipeline.pairer import Event, Pairer
from depthrig.pipeline.pairs import frame_row
from depthrig.pipeline.process import release_spare_memory, tuned_for_frames

QUEUE_BYTES = 48 << 20
FLUSH_S, SYNC_S, RELEASE_S = 0.25, 0.5, 20
RESERVE_BYTES, RESERVE_SHARE = 512 << 20, 0.05
_SENSORS = dict.fromkeys(messages.IMAGE_TYPES, "camera") | dict.fromkeys(messages.CLOUD_TYPES, "lidar")
_SENSORS |= {messages.IMU: "imu"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    geometry: str = "paper"
    live: bool = True  # drop and count what cannot be kept; if false, wait for room and raise on faults
    limit: int = 0  # pairs to stop at; 0 for no limit
    already_logged: int = 0  # when resuming, the messages that the raw log already holds
    join: Callable[[Pairing], Iterable[Pairing]] = lambda pairing: (pairing,)  # the node's synchroniser
    locate: Callable[[int, Fix | None], str | None] | None = None  # a frame's city, from its time and fix


class Recorder:
    """Records into a drive from `start` until `close` or the pair limit."""

    def __init__(self, drive: Drive, rig: Rig | None, options: Options) -> None:
        self.drive, self.options = drive, options
        self.notice = "" if rig else REASONS["no_rig"]  # an alarm that stands for the whole drive
        self.done = threading.Event()  # every file is finished
        self._writer, self._log = DriveWriter(drive, live=options.live), LogWriter(drive.log_folder)
        self._intake, self._pairer, self._health = Intake(), Pairer(), Health()
        self._labeller = Labeller(drive, rig, options.geometry)
        self._inbox, self._logged = Mailbox(QUEUE_BYTES), Mailbox(QUEUE_BYTES)
        self._unsynced: SimpleQueue[int] = SimpleQueue()
        self._labelled = threading.Event()
        self._cities = [(0, drive.info["city"])]  # from which frame on
        self._city: str = drive.info["city"]
        self._not_logged: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()  # other messages, by reason
        self._gaps = Gaps()
        self._pairs = self._frames_logged = self._frames_skipped = self._free_bytes = 0
        self._skip = options.already_logged
        self._paused, self._complete = False, True
        self._open = ExitStack()
        self._disk_fault = self._problem = ""
        self._failure: BaseException | None = None
        self._counting = threading.Lock()

    def start(self) -> None:
        self._check_disk()
        self._open.enter_context(self._writer)
        self._open.enter_context(tuned_for_frames())
        self._pairs = self._writer.statuses[PAIR]
        self._run(self._log_all, then=self._logged.close)
        self._run(self._label_all, then=self._labelled.set)
        self._run(self._sync_all, then=self._finish)

    def submit(self, message: Message) -> bool:
        """Only enqueues. False once nothing more is taken."""
        if sensor := _SENSORS.get(message.type):
            self._health.note(sensor)
        if self._inbox.put(message, wait=not self.options.live):
            return True
        if not self._inbox.closed:
            self._lose(message, "queue_full")
        return not self._inbox.closed

    def close(self, *, complete: bool = True) -> None:
        """Finish all that was submitted. A drive that is not `complete` is left open, to be resumed."""
        self._complete = complete
        self._inbox.close()
        self.done.wait()
        if self._failure is not None:
            raise self._failure

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._health.restart()
        self._paused = False

    def set_city(self, name: str) -> None:
        """For frames that arrive from now on."""
        self._city = city_slug(name)
        self._cities.append((self._intake.frames + 1, self._city))

    @property
    def failed(self) -> bool:
        return self._failure is not None

    @property
    def latest_pair(self) -> Pair | None:
        return self._labeller.latest

    @property
    def problem(self) -> str:
        """Why the last frame or message was lost, in words."""
        return self._labeller.problem or self._problem or REASONS.get(self._health.last_drop, "")

    def status(self) -> Status:
        counts, rates = self.drive.info["counts"], dict(self._health.rates)
        state, alarm = "collecting" if self._pairs else "starting", self.notice
        if self.done.is_set():
            state, alarm = "done", str(self._failure or "")
        elif self._disk_fault:
            state, alarm = "stalled", REASONS[self._disk_fault]
        elif self._paused:
            state = "paused"
        elif self._writer.problem:
            state, alarm = "stalled", self._writer.problem
        elif self._health.silent("pairs"):
            why = self._health.why(self._labeller.problem or self._problem or self.notice)
            state, alarm = "stalled", f"no pairs: {why}"
        per_minute = 60 * rates.pop("bytes")
        # Frames on their way through the pipeline are not drops yet.
        dropped = counts["dropped"] | ({} if state == "done" else {"unfinished": self._frames_skipped})
        dropped = {reason: count for reason, count in dropped.items() if count}
        minutes = self._free_bytes / per_minute if per_minute else None
        where = self.drive.id, self._city, self.drive.simulated
        totals = counts["pairs"], counts["frames"], dropped
        return Status(state, alarm, *where, *totals, rates, self._free_bytes, minutes)

    def _run(self, work: Callable[[], None], then: Callable[[], None]) -> None:
        """Start a thread. If it fails, the others wind down and `close` raises its error."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
                self._inbox.close()
                self._logged.close()
            finally:
                then()

        threading.Thread(target=guarded, name=work.__name__, daemon=True).start()

    def _lose(self, message: Message, reason: str) -> None:
        with self._counting:
            (self._not_logged if message.type in messages.IMAGE_TYPES else self._lost)[reason] += 1
        if reason != "surplus":
            self._health.last_drop = reason

    def _disk_failed(self, error: OSError) -> str:
        if not self.options.live:
            raise error
        self._disk_fault = "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "disk_error"
        return self._disk_fault

    # The log's thread.

    def _log_all(self) -> None:
        if self.options.live:
            Intake.warm_up()
        flushed = time.monotonic()
        try:
            while not self._inbox.finished:
                if (message := self._inbox.get(FLUSH_S / 2)) is not None:
                    self._log_one(message)
                if time.monotonic() - flushed > FLUSH_S:
                    flushed = time.monotonic()
                    try:
                        if (descriptor := self._log.flush()) is not None:
                            self._unsynced.put(descriptor)
                    except OSError as error:
                        self._disk_failed(error)
        finally:
            try:
                self._log.close()
            except OSError as error:
                self._disk_failed(error)

    def _log_one(self, message: Message) -> None:
        if self._paused or self._disk_fault:
            return self._lose(message, self._disk_fault or "paused")
        try:
            if (admitted := self._intake.admit(message, compress=not self._skip)) is None:
                return self._lose(message, "surplus")
            message, compressed = admitted
            if self._skip:
                self._skip -= 1
            else:
                self._log.add(compressed)
        except MessageError as error:
            self._problem = str(error)
            return self._lose(message, "bad_image" if message.type in messages.IMAGE_TYPES else "unreadable")
        except OSError as error:
            return self._lose(message, self._disk_failed(error))
        self._frames_logged += bool(message.frame)
        self._health.note("bytes", len(compressed.data))
        # A frame that finds no room stays `unfinished`, in the log, for `depthrig label`.
        if not self._logged.put(message, wait=not self.options.live) and not self._logged.closed:
            self._health.last_drop = "queue_full"
            self._frames_skipped += bool(message.frame)
            with self._counting:
                self._lost["not_labelled"] += 1

    # The labels' thread.

    def _label_all(self) -> None:
        while not self._logged.finished:
            if (message := self._logged.get(FLUSH_S)) is None:
                continue
            try:
                self._handle(self._pairer.add(message))
            except MessageError as error:
                self._problem = str(error)
                self._lose(message, "unreadable")
            except Exception as error:
                self._label_failed(error)
                self._pairer = Pairer()
        if self._complete:  # otherwise the last frames are left for the run that has their points
            self._handle(self._pairer.flush())

    def _handle(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Pairing):
                for pairing in self.options.join(event):
                    self._write(pairing)
            elif isinstance(event, Unpaired):
                self._write(event)
            else:
                if isinstance(event, Break):
                    self._gaps.segment(event)
                elif isinstance(event, Scan):
                    self._gaps.scan(event.stamp_ns)
                self._labeller.observe(event)

    def _write(self, outcome: Pairing | Unpaired) -> None:
        frame, limit = outcome.frame, self.options.limit
        self._gaps.frame(frame)
        if self._writer.status_of(frame.number) == PAIR:
            return
        located = self.options.locate and self.options.locate(frame.time_ns, frame.fix)
        city = located or next(city for first, city in reversed(self._cities) if frame.number >= first)
        self._city = located or self._cities[-1][1]
        row, files = frame_row(frame, city), {}
        try:
            if limit and self._pairs - self._writer.given_up >= limit:
                row.status = "limit"
            elif isinstance(outcome, Unpaired):
                row.status = outcome.reason
            else:
                files = self._labeller.label(row, outcome)
        except Exception as error:
            row.status = self._label_failed(error)
        if row.status == "wrong_size" and not self.options.live and self.drive.info["rig"] is None:
            raise DepthrigError(self._labeller.problem)
        try:
            self._writer.add(row, files)
        except OSError as error:
            row = frame_row(frame, city, self._disk_failed(error))
            self._writer.add(row, {})
        if row.status != PAIR:
            self._health.last_drop = row.status
            return
        self._pairs, self._problem = self._pairs + 1, ""
        self._health.note("pairs")
        self._health.note("bytes", sum(map(len, files.values())))
        if limit and self._pairs - self._writer.given_up == limit:
            self._inbox.close()

    def _label_failed(self, error: Exception) -> str:
        """A fault in labelling must not end a drive that cannot be repeated."""
        if not self.options.live:
            raise error
        if self._problem != (problem := f"{REASONS['label_error']} ({error!r})"):
            log.exception(REASONS["label_error"])
        self._problem = problem
        self._labeller.reset()
        return "label_error"

    # The disk's thread.

    def _sync_all(self) -> None:
        released = time.monotonic()
        while not self._labelled.wait(SYNC_S):
            self._health.tick()
            if time.monotonic() - released > RELEASE_S:
                released = time.monotonic()
                release_spare_memory()
            try:
                self._sync()
                self._check_disk()
            except OSError as error:
                self._disk_failed(error)

    def _finish(self) -> None:
        self._labelled.wait()
        try:
            with self._open:
                self._sync()
                if self._complete and self._failure is None:
                    self.drive.info["state"] = CLOSED
        except Exception as error:
            self._failure = self._failure or error
        self.done.set()

    def _sync(self) -> None:
        while not self._unsynced.empty():
            descriptor = self._unsynced.get()
            try:
                os.fsync(descriptor)
                # Nothing reads the log during a drive, and reusing its pages costs less than fresh ones.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)
        if not self._writer.statuses[PAIR]:
            self._save()  # no pair appears before the geometry that it is in
        self._writer.commit()
        self._save()

    def _save(self) -> None:
        info = self.drive.info
        with self._counting:
            info["counts"] = info["counts"] | {
                "not_logged": dict(self._not_logged),
                "logged": self._frames_logged,
            }
            info["messages_lost"] = dict(self._lost)
        info["gaps"], info["clock"] = self._gaps.noted.copy(), self._pairer.clock.state.copy()
        if len(self._cities) > 1:
            info["city_changes"] = self._cities[1:]
        self.drive.recount(self._writer.statuses)
        self.drive.save()

    def _check_disk(self) -> None:
        """Stop short of a full disk, so that the index can still be written and the system still runs."""
        usage = shutil.disk_usage(self.drive.folder)
        reserve = min(RESERVE_BYTES, int(RESERVE_SHARE * usage.total))
        self._free_bytes = max(usage.free - reserve, 0)
        if self._free_bytes > (reserve // 2 if self._disk_fault else 0):
            self._disk_fault = ""
        else:
            self._disk_failed(OSError(errno.ENOSPC, f"the disk that holds {self.drive.root} is full"))
