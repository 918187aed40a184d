import cv2
import numpy as np
import pytest

from depthrig.core.camera import pinhole
from depthrig.core.scan import Scan
from depthrig.dataset.contribution.blur import Finder, blur
from depthrig.labels.reflectors import parse_boxes, reflector_boxes


def inside(boxes, box):
    return ((boxes[:, :2] <= box[:2]) & (boxes[:, 2:] >= box[2:])).all(axis=1).any()


def test_a_real_plate_and_a_real_face_are_found(shared_data, detectors):
    finder = Finder()
    street = cv2.imread(str(next(shared_data.glob("kitti-raw-0048/*/*/image_02/data/0000000018.png"))))
    assert inside(finder.plates(street[:352, 500:1204]), (408, 272, 463, 283))
    room = cv2.imread(str(shared_data / "chessboard-vlp16/images/pose21.png"))
    assert inside(finder.faces(room[200:552, 1216:]), (575, 143, 611, 194))


def test_blurring_removes_detail_inside_the_boxes_and_nothing_else():
    image = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    result = blur(image, np.array([[-20, 10, 60, 50], [150.0, 80, 900, 900], [300, 0, 400, 9]]))
    changed = np.zeros((100, 200), bool)
    changed[10:50, :60] = changed[80:, 150:] = True
    assert result[changed].std() < 8
    np.testing.assert_array_equal(result[~changed], image[~changed])


@pytest.mark.parametrize(("height_m", "reflectivity", "found"), [(-1, 255, 1), (-1, 90, 0), (1.5, 255, 0)])
def test_the_lidar_marks_a_plate_but_not_paint_a_sign_or_a_glint(height_m, reflectivity, found):
    """The plate is 10 m ahead, 2 m to the left and 1 m down: 26 x 6 px around pixel (252, 226)."""
    plate = [(10, 2 + y, height_m + z) for y in np.linspace(-0.2, 0.2, 6) for z in (-0.03, 0.03)]
    xyz = np.array([*plate, (6, -1, -1)], np.float32)
    scan = Scan(0, xyz, None, np.array([reflectivity] * 12 + [255], np.uint8), np.zeros(13, np.uint8))
    camera_from_lidar = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], float)
    boxes = parse_boxes(reflector_boxes(pinhole(704, 352, 500, 500, 352, 176), camera_from_lidar, scan))
    assert len(boxes) == found
    if found:
        assert inside(boxes, (239, 223, 265, 229)) and inside(np.array([[230, 215, 274, 237]]), boxes[0])
