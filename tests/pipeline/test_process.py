"""The collector's memory after bursts."""

import subprocess
import sys

BURSTS = """
import threading
from depthrig.pipeline import process

def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6

def backlog():
    frames = [b"x" * (1_200_000 + number) for number in range(20)]
    del frames
    freed.release()
    threading.Event().wait()

process.share_one_heap()
with process.tuned_for_frames():
    freed, before = threading.Semaphore(0), resident_mb()
    for _ in range(6):
        threading.Thread(target=backlog, daemon=True).start()
        freed.acquire()
    process.release_spare_memory()
    print(resident_mb() - before)
"""


def test_the_backlogs_of_many_threads_leave_no_memory_behind():
    assert float(subprocess.check_output([sys.executable, "-c", BURSTS])) < 10
