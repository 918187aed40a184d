import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from depthrig.dataset.drive import open_drives
from depthrig.dataset.marks import MARKS, hard_errors, mark_hard
from depthrig.dataset.reader import Dataset
from depthrig.dataset.splits import split


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 900), min_size=1, max_size=4))
def test_splits_never_touch_and_survive_a_new_drive(lengths):
    drives = np.repeat(np.arange(len(lengths)), lengths)
    parts = split(drives)
    owner = np.zeros(len(drives), int)
    for number, rows in enumerate(parts.values(), 1):
        assert not owner[rows].any()
        owner[rows] = number
    neighbours = (drives[1:] == drives[:-1]) & (owner[1:] > 0) & (owner[:-1] > 0)
    assert (owner[1:] == owner[:-1])[neighbours].all()
    assert len(parts["train"]) >= 0.3 * len(drives)
    for name, rows in split(np.append(drives, [9] * 50)).items():
        assert rows[rows < len(drives)].tolist() == parts[name].tolist()


def test_a_pair_keeps_its_split_whatever_is_chosen(data, run):
    def names(*cities, **options):
        return [set(Dataset(data, cities, split=part, **options).names) for part in ("train", "val", "test")]

    before = names()
    assert all(before)
    (drive,) = open_drives(data)
    rows = drive.rows()
    for row in rows[:10]:
        row.city = "albany"
    for row in rows[-4:]:
        row.sharpness = 0.0
    drive.save_rows(rows)
    run("withdraw", data, rows[-5].name)
    for parts in names(), names("albany"), names(keep_poor=True):
        assert parts[0]
        assert all(part <= earlier for part, earlier in zip(parts, before, strict=True))


def test_a_mark_goes_to_the_nearest_frame_within_the_slop(tmp_path):
    names = 1_700_000_000_000_000_000 + np.array([200, 0, 100]) * 1_000_000
    assert np.isnan(hard_errors(tmp_path, names)).all()
    for offset_ms, error in (67, 0.4), (133, 0.3), (900, 0.9):
        mark_hard(tmp_path, names[1] + offset_ms * 1_000_000, error)
    with (tmp_path / MARKS).open("a") as file:
        file.write(f"{names[0]},0.")
    np.testing.assert_array_equal(hard_errors(tmp_path, names), [np.nan, np.nan, 0.4])
