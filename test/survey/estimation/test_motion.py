import numpy as np
import pytest
from estimation_support import make_ground
from scipy.spatial.transform import Rotation
from survey_support import CAMERA, NADIR

from crack_perception.geometry.transforms import make_transform
from crack_perception.survey.estimation.motion import MotionFrame, MotionTracker
from crack_perception.survey.estimation.patch_matching import TrackingImage

STEP_M, HEIGHT_M = 0.12, 1.0


def track_motions(rotation, transform_image=lambda image: image):
    tracker, motions = MotionTracker(), []
    for index in range(8):
        position = (index * STEP_M, 0, HEIGHT_M)
        image = transform_image(make_ground().render_frame(position, rotation)[0])
        frame = MotionFrame(index / 10, TrackingImage(image), CAMERA, make_transform(position, rotation), None)
        motions.append(tracker.add_frame(frame))
    return [motion for motion in motions if motion]


@pytest.mark.parametrize(("yaw_deg", "tilt_deg"), [(0, 0), (70, 20), (0, 50)])
def test_translation_and_normal_are_measured_at_any_tilt(yaw_deg, tilt_deg):
    rotation = Rotation.from_euler("ZY", [yaw_deg, -tilt_deg], degrees=True) * NADIR
    motion = track_motions(rotation)[-1]
    parallax = STEP_M / HEIGHT_M * 10 * (motion.end_s - motion.start_s)
    assert rotation.apply(motion.translation) == pytest.approx((parallax, 0, 0), abs=0.004)
    assert rotation.apply(motion.normal) == pytest.approx((0, 0, 1), abs=0.02)
    assert motion.rotation == pytest.approx((0, 0, 0), abs=0.003)


def test_sensor_noise_gives_no_motion():
    rng = np.random.default_rng(0)
    assert track_motions(NADIR, lambda image: rng.integers(145, 155, image.shape, np.uint8)) == []


def test_support_excludes_a_part_of_the_image_without_texture():
    def blank_right_side(image):
        image[:, 400:] = 150
        return image

    support_rays = track_motions(NADIR, blank_right_side)[-1].support_rays
    assert 350 < 319.5 + 500 * support_rays[:, 0].max() < 430
