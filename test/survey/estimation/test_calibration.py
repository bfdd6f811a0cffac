import pytest
from estimation_support import ReportedFlight
from scipy.spatial.transform import Rotation

BODY_FRAME = Rotation.from_euler("xyz", (-90, 0, -90), degrees=True).inv()


@pytest.mark.parametrize("lag_s", [-0.12, 0, 0.35])
def test_time_offset_is_estimated_from_noisy_poses(lag_s):
    flight = ReportedFlight(lag_s=lag_s, pose_noise=1)
    mapper = flight.fly().mapper
    metadata = mapper.metadata
    assert abs(metadata.time_offset_s - lag_s) < 2 * metadata.time_offset_sigma_s < 0.06
    assert len(metadata.corrections) == (lag_s != 0)
    flight.assert_cracks_are_measured(mapper.defects.values(), "parallax")


def test_unobservable_time_offset_is_in_the_position_uncertainty():
    """A straight flight at a constant speed looks the same at every offset."""
    mapper = ReportedFlight(lag_s=0.15, is_stabilized=True, pose_noise=1).fly().mapper
    assert (mapper.metadata.time_offset_s, mapper.metadata.warnings) == (0, ())
    assert [defect.position_sigma_m > 0.15 * 1.1 / 2 for defect in mapper.defects.values()] == [True, True]


def test_parameter_fixes_the_time_offset():
    flight = ReportedFlight(lag_s=0.15, is_stabilized=True)
    mapper = flight.fly(time_offset_s=0.15).mapper
    assert (mapper.metadata.time_offset_s, mapper.metadata.time_offset_sigma_s) == (0.15, 0)
    flight.assert_cracks_are_measured(mapper.defects.values(), "parallax")


@pytest.mark.parametrize(
    ("flight", "expected_source", "expected_correction"),
    [
        (ReportedFlight(mount_error=BODY_FRAME, lag_s=0.1, pose_noise=1), "parallax", "body frame"),
        (ReportedFlight(mount_error=BODY_FRAME, sensor="depth"), "depth", "body frame"),
        (ReportedFlight(mount_error=Rotation.from_euler("x", 20, degrees=True)), "parallax", "wrong by 20 degrees"),
        (ReportedFlight(mount_error=Rotation.from_euler("z", 180, degrees=True)), "parallax", "wrong by 180 degrees"),
    ],
)
def test_observable_mount_error_is_corrected(flight, expected_source, expected_correction):
    mapper = flight.fly().mapper
    assert expected_correction in mapper.metadata.corrections[0]
    flight.assert_cracks_are_measured(mapper.defects.values(), expected_source)


@pytest.mark.parametrize(
    ("flight", "expected_cause"),
    [
        (ReportedFlight(mount_error=BODY_FRAME, is_stabilized=True, sensor="depth"), "body frame"),
        (ReportedFlight(mount_error=Rotation.from_euler("z", 60, degrees=True), is_stabilized=True), "mount"),
        (ReportedFlight(is_stabilized=True, false_oscillation_deg=6), "counted twice"),
    ],
)
def test_ambiguous_contradiction_is_refused_by_name(flight, expected_cause):
    mapper = flight.fly().mapper
    [warning] = mapper.metadata.warnings
    assert expected_cause in warning
    assert (len(mapper.defects), mapper.metadata.located_frame_count) == (0, 0)
