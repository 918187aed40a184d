"""`docker compose` on a copy of the checkout, as a user other than root owns it."""

import os
import shutil
import subprocess

import pytest

from harness import REPOSITORY

OWNER = os.getuid() or 1234


def require_docker():
    answers = (
        shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    )
    if not answers:
        (pytest.fail if os.environ.get("DEPTHRIG_TEST_DOCKER") else pytest.skip)("no Docker engine answers")


class Compose:
    """A context manager. Calling it runs `docker compose WORDS` in `folder` and returns the output."""

    def __init__(self, folder, project="depthrig-tests", **variables):
        self.folder, self.project = folder, project
        self.env = os.environ | {name: str(value) for name, value in variables.items()}

    def __enter__(self):
        listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in filter(None, subprocess.check_output(listed, cwd=REPOSITORY, text=True).split("\0")):
            if os.path.lexists(REPOSITORY / name):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(REPOSITORY / name, self.folder / name, follow_symlinks=False)
        subprocess.run(["chown", "-hR", str(OWNER), self.folder], check=True)
        return self

    def __exit__(self, *_):
        self("--profile", "*", "down", "--volumes", "--remove-orphans")

    def __call__(self, *words, **variables):
        command = ["docker", "compose", "--project-name", self.project, *map(str, words)]
        env = self.env | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            command, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
        return done.stdout
