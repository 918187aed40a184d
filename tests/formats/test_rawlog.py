import mcap.reader
import numpy as np
import pytest

from depthrig.formats import messages
from depthrig.formats.messages import Message
from depthrig.formats.rawlog import DamagedLogError, LogWriter, log_files, read_log


def write(folder, seconds):
    rng, writer = np.random.default_rng(0), LogWriter(folder)
    sent = [Message(messages.POINT_CLOUD, rng.bytes(40_000), 10**18 + t * 10**9, t) for t in seconds]
    for message in sent:
        writer.add(message)
    writer.close()
    return sent


def test_a_file_a_minute_in_standard_mcap(tmp_path):
    sent = write(tmp_path, range(0, 150, 10))
    files = log_files(tmp_path)
    assert list(read_log(files)) == sent
    with files[1].open("rb") as file:
        read = list(mcap.reader.make_reader(file, validate_crcs=True).iter_messages())
    assert [message.data for _, _, message in read] == [message.data for message in sent[6:12]]
    assert (read[0][0].name, read[0][1].topic) == ("sensor_msgs/PointCloud2", "/livox/lidar")


@pytest.mark.parametrize("tail", [b"", bytes(70_000)], ids=["cut", "blocks never written"])
def test_a_cut_off_log_is_read_to_its_last_whole_message(tmp_path, tail):
    sent = write(tmp_path, range(5))
    (path,) = log_files(tmp_path)
    whole = path.read_bytes()
    ends = [whole.index(message.data[-200:]) + 200 for message in sent]
    for size in [0, 3, 8, 20, *np.random.default_rng(1).integers(0, len(whole), 40), *np.add(ends, 30)]:
        path.write_bytes(whole[:size] + tail)
        found = list(read_log([path]))
        assert found == sent[: len(found)]
        assert sum(end + 8 <= size for end in ends) <= len(found) <= sum(end <= size for end in ends)


def test_damage_inside_a_log_is_not_taken_for_its_end(tmp_path):
    write(tmp_path, range(5))
    (path,) = log_files(tmp_path)
    data = bytearray(path.read_bytes())
    data[60_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedLogError, match=path.name):
        list(read_log([path]))
