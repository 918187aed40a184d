"""Rebuilding a drive's pairs from its raw log."""

from collections.abc import Callable
from dataclasses import replace

from depthrig.core.camera import Rig
from depthrig.dataset.drive import CLOSED, REBUILDING, Drive
from depthrig.dataset.writer import DriveWriter
from depthrig.formats.rawlog import log_files, read_log
from depthrig.pipeline.events import Pairing, Unpaired
from depthrig.pipeline.labeller import Labeller
from depthrig.pipeline.pairer import pair_messages
from depthrig.pipeline.pairs import frame_row


def relabel(drive: Drive, rig: Rig, geometry: str, progress: Callable[[], object]) -> None:
    with DriveWriter(drive) as writer:
        old = {row.frame: row for row in drive.rows()}
        drive.info["state"] = REBUILDING
        drive.save()
        labeller, city = Labeller(drive, rig, geometry), drive.info["city"]
        for event in pair_messages(read_log(log_files(drive.log_folder))):
            if not isinstance(event, Pairing | Unpaired):
                labeller.observe(event)
                continue
            row = frame_row(event.frame, city)
            if before := old.get(row.frame):
                city = before.city
                row = replace(row, city=city, name=before.name, withdrawn=before.withdrawn)
            if isinstance(event, Unpaired):
                row.status = event.reason
            writer.add(row, labeller.label(row, event) if isinstance(event, Pairing) else {})
            progress()
            if row.frame % 50 == 0:
                writer.commit()
        drive.info["state"] = CLOSED
