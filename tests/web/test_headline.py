"""The banner for each state of the recorder."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from depthrig.pipeline.health import Status
from depthrig.web.dashboard import RATE_NAMES, Dashboard

WELL = Status(
    "collecting", "", "d", "berkeley", False, 2, 2, {}, dict.fromkeys(RATE_NAMES, 10.0), 10**11, 200.0
)


def board(root, **changes):
    dashboard = Dashboard(goal=5)
    dashboard.recorder = SimpleNamespace(
        status=lambda: replace(WELL, **changes), drive=SimpleNamespace(root=root)
    )
    return dashboard


@pytest.mark.parametrize(
    ("changes", "level", "title"),
    [
        ({}, "good", "Collecting"),
        ({"minutes_left": 9.0}, "bad", "Disk nearly full"),
        ({"alarm": "there is no calibration"}, "bad", "Check the rig"),
        ({"state": "starting", "minutes_left": None}, "warn", "Starting"),
        ({"state": "done"}, "good", "Finished"),
        ({"state": "done", "alarm": "it broke"}, "bad", "Stopped"),
    ],
)
def test_states(tmp_path, changes, level, title):
    status = board(tmp_path, **changes).status()
    assert (status["level"], status["title"]) == (level, title)


def test_a_drivers_warning_is_shown_and_its_error_alarms(tmp_path):
    dashboard = board(tmp_path)
    for grave, level in (False, "good"), (True, "bad"):
        dashboard.note_driver("LiDAR", "the window is dirty", grave=grave)
        status = dashboard.status()
        assert (status["level"], status["detail"]) == (level, "LiDAR: the window is dirty")


def test_the_goal_counts_the_citys_earlier_drives(tmp_path):
    (tmp_path / "berkeley").mkdir()
    for name in range(6):
        (tmp_path / "berkeley" / f"{name}_depth.png").touch()
    status = board(tmp_path).status()
    assert (status["pairs"], status["drive_pairs"], status["detail"]) == (6, 2, "This city's goal is reached")


def test_a_page_that_slept_through_another_city_counts_again(tmp_path, monkeypatch):
    (tmp_path / "berkeley").mkdir()
    for name in range(2):
        (tmp_path / "berkeley" / f"{name}_depth.png").touch()
    dashboard = board(tmp_path)
    assert dashboard.status()["pairs"] == 2
    dashboard.recorder.status = lambda: replace(WELL, pairs=900)
    monkeypatch.setattr("depthrig.web.dashboard.FRESH_S", 0)
    assert dashboard.status()["pairs"] == 2


def test_a_missing_disk_alarms_before_there_is_a_recorder():
    dashboard = Dashboard()
    dashboard.waiting = "waiting for the disk"
    assert dashboard.status()["level"] == "bad"
