"""What a process costs: one that runs to its end, or one that is still running."""

import os
import re
import shlex
import subprocess
import sys
import time
import xmlrpc.client
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process of its own starts it.
_STARTER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


class Cost(NamedTuple):
    """Of a fresh process, start-up included."""

    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU), {self.peak_mb:.0f} MB"


def timed(*command: object, env: Mapping[str, str] | None = None) -> Cost:
    """Run a command, which must succeed. The CPU counts its children; the peak is the largest one's."""
    start = time.perf_counter()
    words = list(map(str, command))
    ended = subprocess.run(
        [sys.executable, "-S", "-c", _STARTER, *words], env=env, capture_output=True, text=True
    )
    if ended.returncode:
        raise SystemExit(f"{shlex.join(words)[:300]} failed:\n{ended.stderr}")
    return Cost(time.perf_counter() - start, *map(float, ended.stdout.split()))


def depthrig(*words: object) -> Cost:
    return timed(sys.executable, "-m", "depthrig", *words)


def process_figures(pid: int) -> tuple[float, float]:
    """CPU seconds so far, and resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * 4096 / 1e6


def own_mb(pid: int) -> float:
    """Resident megabytes without mapped files, which the kernel drops and reloads as it likes."""
    resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * 4096 / 1e6


def cost_so_far(pid: int, started_s: float) -> Cost:
    """Of a running process that was started at this `time.perf_counter()`."""
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return Cost(time.perf_counter() - started_s, process_figures(pid)[0], int(peak_kb) * 1024 / 1e6)


def node_pid(master: xmlrpc.client.ServerProxy, name: str) -> int:
    return xmlrpc.client.ServerProxy(master.lookupNode("/benchmark", name)[2]).getPid("/benchmark")[2]
