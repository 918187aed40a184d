"""Fixtures for every test: the real recordings, and a ROS master of the test's own."""

import os
from pathlib import Path

import pytest

from harness import Ros, unavailable


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("DEPTHRIG_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DEPTHRIG_TEST_DATA does not name the folder of real recordings")
    return Path(folder).resolve()


@pytest.fixture
def ros(tmp_path):
    if not Ros.installed():
        unavailable("ROS 1 or the built workspace is missing; run scripts/setup")
    with Ros(tmp_path / "ros") as running:
        yield running
