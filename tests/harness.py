"""Running the product's real processes, from tests and benchmarks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import xmlrpc.client
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
DEVEL = REPOSITORY / "catkin_ws" / "devel"


def unavailable(reason):
    """Skip, unless scripts/test has promised that everything is there."""
    (pytest.fail if os.environ.get("DEPTHRIG_TEST_STRICT") else pytest.skip)(reason)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def depthrig(*words, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "depthrig", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@cache
def _workspace_environment():
    dump = subprocess.check_output([DEVEL / "env.sh", "env", "-0"], text=True)
    return dict(entry.split("=", 1) for entry in dump.split("\0") if entry)


class Ros:
    """A master on a free loopback port. Everything started through it ends with it.

    A started process has a `.log`: the path of its output.
    """

    @staticmethod
    def installed():
        return bool(shutil.which("rosmaster")) and (DEVEL / "env.sh").exists()

    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.port, self._processes = home, free_port(), []
        self.uri = f"http://127.0.0.1:{self.port}"
        self.env = _workspace_environment() | {"ROS_MASTER_URI": self.uri, "ROS_IP": "127.0.0.1"}
        self.env |= {"ROS_HOME": str(home), "PYTHONUNBUFFERED": "1"}
        self.env.pop("ROS_HOSTNAME", None)
        self.master = xmlrpc.client.ServerProxy(self.uri)

    def __enter__(self):
        self.start("rosmaster", "--core", "-p", self.port)
        wait_for(self._answers, "the master")
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            if process.poll() is None and process.args[0] == "roslaunch":
                self.stop(process)  # its nodes are in sessions of their own
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"--- {' '.join(process.args)}\n{process.log.read_text(errors='replace')[-4000:]}")

    def start(self, *command, env=None, cwd=None):
        log = self.home / f"{len(self._processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*map(str, command)],
                env=self.env | (env or {}),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                # A shell starts background jobs deaf to Ctrl-C, and children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
        process.log = log
        self._processes.append(process)
        return process

    def launch(self, file, env=None, cwd=None, **arguments):
        words = [f"{name}:={value}" for name, value in arguments.items()]
        return self.start("roslaunch", "--skip-log-check", "depthrig", file, *words, env=env, cwd=cwd)

    def node(self, name, env=None, **parameters):
        words = [f"_{name}:={value}" for name, value in parameters.items()]
        return self.start(DEVEL / "lib" / "depthrig" / name, *words, env=env)

    def stop(self, process, how=signal.SIGINT):
        process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            return process.wait(45)

    def subscribers(self, topic):
        return dict(self.master.getSystemState("/test")[2][1]).get(topic, [])

    def _answers(self):
        with suppress(OSError):
            return self.master.getPid("/test")


def change_city(url, name):
    """As the page's Change button does."""
    headers = {"Content-Type": "application/json", "Origin": url.rstrip("/")}
    request = urllib.request.Request(url + "city", json.dumps({"name": name}).encode(), headers)
    urllib.request.urlopen(request, timeout=30).close()
