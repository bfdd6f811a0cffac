import cv2
import numpy as np
import pytest
from support import make_pavement
from survey_support import ALTITUDE_M, GSD_M, IMAGE_SIZE, SimulatedSurvey, Waypoint, compute_mask_box, make_detections

CRACK_LENGTH_PX = 300
SUPERSAMPLING = 4


def render_straight_crack(width_px, angle_deg, contrast=0.7, blur_px=0.6):
    """Return an antialiased, slightly blurred image of a crack, and a mask that is too wide, as a model's is."""
    y, x = (np.mgrid[: IMAGE_SIZE[1] * SUPERSAMPLING, : IMAGE_SIZE[0] * SUPERSAMPLING] + 0.5) / SUPERSAMPLING
    crack_coordinates = (x - 320.3 + 1j * (y - 180.2)) * np.exp(-1j * np.radians(angle_deg))
    is_crack = (abs(crack_coordinates.imag) < width_px / 2) & (abs(crack_coordinates.real) < CRACK_LENGTH_PX / 2)
    coverage = cv2.resize(np.float32(is_crack), IMAGE_SIZE, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(coverage, (0, 0), blur_px)
    image = np.uint8(make_pavement(*IMAGE_SIZE) * (1 - contrast * blurred)[..., None])
    return image, cv2.dilate(np.uint8(coverage > 0.2) * 255, np.ones((2, 2)))


def measure_defect(image, detections, altitude_m=ALTITUDE_M, **survey_arguments):
    """Return the one record from three identical frames."""
    waypoints = [Waypoint(0, altitude_m=altitude_m)] * 3
    [defect] = SimulatedSurvey(**survey_arguments).fly_waypoints(lambda *_: (image, detections), waypoints)
    return defect


def measure_straight_crack(width_px, angle_deg, label="transverse", **survey_arguments):
    image, mask = render_straight_crack(width_px, angle_deg)
    return measure_defect(image, make_detections(compute_mask_box(mask), label, mask), **survey_arguments)


def measure_square_box(label, interior_gain=0.1, **survey_arguments):
    """The box is 0.6 m wide, around a dark disc."""
    disc = cv2.circle(np.zeros(IMAGE_SIZE[::-1], np.float32), (175, 175), 75, 1, cv2.FILLED)
    gain = 1 - (1 - interior_gain) * cv2.GaussianBlur(disc, (0, 0), 2)
    image = np.uint8(make_pavement(*IMAGE_SIZE) * gain[..., None])
    return measure_defect(image, make_detections([100, 100, 250, 250], label), **survey_arguments)


@pytest.mark.parametrize("width_px", [2.5, 3, 4, 6, 9, 14, 20])
@pytest.mark.parametrize("angle_deg", [0, 35])
def test_resolved_width_is_within_15_percent(width_px, angle_deg):
    defect = measure_straight_crack(width_px, angle_deg)
    assert defect.length_m == pytest.approx(CRACK_LENGTH_PX * GSD_M, rel=0.08)
    assert defect.width_mm == pytest.approx(1000 * width_px * GSD_M, rel=0.15)
    assert defect.width_mm <= defect.max_width_mm < 1.4 * defect.width_mm


@pytest.mark.parametrize("width_px", [1, 1.5])
@pytest.mark.parametrize("angle_deg", [0, 35])
def test_width_below_two_pixels_is_unresolved(width_px, angle_deg):
    defect = measure_straight_crack(width_px, angle_deg)
    assert defect.length_m == pytest.approx(CRACK_LENGTH_PX * GSD_M, rel=0.08)
    assert (defect.width_status, defect.severity) == ("unresolved", "ungraded")
    assert (defect.width_mm, defect.max_width_mm) == (None, None)


@pytest.mark.parametrize("angle_deg", [0, 35])
def test_width_at_the_resolution_limit_is_accurate_or_unresolved(angle_deg):
    defect = measure_straight_crack(2, angle_deg)
    assert defect.width_status == "unresolved" or defect.width_mm == pytest.approx(1000 * 2 * GSD_M, rel=0.15)


def test_box_without_mask_has_length_but_no_width():
    image, mask = render_straight_crack(4, 10)
    defect = measure_defect(image, make_detections(compute_mask_box(mask), "transverse"))
    assert defect.length_m == pytest.approx(CRACK_LENGTH_PX * GSD_M, rel=0.08)
    assert (defect.width_status, defect.width_mm) == ("not measured", None)


@pytest.mark.parametrize(
    ("label", "area_m2", "diameter_mm", "severity", "can_be_hazard"),
    [
        ("pothole", 0.283, 600, "high", True),
        ("Pothole", 0.283, 600, "high", True),
        ("spalling", 0.283, 600, "high", True),
        ("alligator", 0.36, None, "low", True),
        ("repair", 0.36, None, "ungraded", False),
    ],
)
def test_area_class_is_measured_and_graded_by_its_rule(label, area_m2, diameter_mm, severity, can_be_hazard):
    defect = measure_square_box(label, classes=[label])
    assert (defect.area_m2, defect.diameter_mm) == pytest.approx((area_m2, diameter_mm), rel=0.02)
    assert (defect.class_name, defect.length_m) == (label, None)
    assert (defect.severity, defect.can_be_hazard) == (severity, can_be_hazard)


def test_model_card_declares_geometry_severity_and_hazard():
    severity_rule = {"measure": "area_m2", "limits": [0.1, 0.3], "source": "site rules"}
    stain = {"name": "stain", "geometry": "area", "severity": severity_rule, "can_be_hazard": False}
    defect = measure_square_box("stain", classes=[stain])
    assert (defect.area_m2, defect.severity, defect.can_be_hazard) == (pytest.approx(0.36), "high", False)
    assert defect.severity_rule == "area: medium from 0.1 m2, high from 0.3 m2 (site rules)"


def test_record_says_when_line_geometry_is_assumed():
    assumed = measure_straight_crack(4, 0, "seam", classes=["seam"])
    declared = measure_straight_crack(4, 0, "seam", classes=[{"name": "seam", "geometry": "line"}])
    assert "measured as a line" in assumed.severity_rule
    assert declared.severity_rule == "severity_limits has none for seam"


def measure_band(width_px, contrast, blur_px, **survey_arguments):
    image, mask = render_straight_crack(width_px, 20, contrast, blur_px)
    return measure_defect(image, make_detections(compute_mask_box(mask), "transverse", mask), **survey_arguments)


@pytest.mark.parametrize("contrast", [0.03, 0.15])
def test_faint_band_is_unresolved_however_wide(contrast):
    defect = measure_band(6, contrast, blur_px=1, altitude_m=8.5)  # 17 mm per pixel
    assert (defect.width_status, defect.width_mm, defect.severity) == ("unresolved", None, "ungraded")


@pytest.mark.parametrize(
    ("width_px", "contrast", "blur_px", "altitude_m", "expected_reason"),
    [
        (25, 0.85, 2, 2, None),
        (25, 0.65, 0.5, 2, None),
        (25, 0.6, 2, 2, "shadow"),
        (8, 0.65, 0.5, 8, "shadow"),
        (3, 0.9, 0.5, 15, "under 4 pixels"),
    ],
    ids=["dark", "sharp edges", "penumbra", "penumbra below one pixel", "too few pixels"],
)
def test_wide_band_is_high_only_with_evidence(width_px, contrast, blur_px, altitude_m, expected_reason):
    defect = measure_band(width_px, contrast, blur_px, altitude_m=altitude_m)
    assert defect.stretch_width_mm > 75
    assert defect.severity == ("medium" if expected_reason else "high")
    assert (defect.hazard_geometry is None) == bool(expected_reason)
    assert (expected_reason or "ASTM") in defect.severity_rule


def test_dark_blue_shadow_is_not_high():
    image, mask = render_straight_crack(25, 20, contrast=0.6, blur_px=2)
    pavement = make_pavement(*IMAGE_SIZE)
    image = np.uint8(pavement * (image / pavement) ** (1, 1.6, 2.2))  # a fifth of the luminance remains
    defect = measure_defect(image, make_detections(compute_mask_box(mask), "transverse", mask))
    assert defect.severity == "medium"


@pytest.mark.parametrize(
    ("interior_gain", "altitude_m", "expected_reason"),
    [(0.45, 2, "shadow"), (1, 2, "shadow"), (0.1, 8, "10 mm per pixel")],
)
def test_pothole_without_evidence_is_not_high(interior_gain, altitude_m, expected_reason):
    defect = measure_square_box("pothole", interior_gain, altitude_m=altitude_m)
    assert (defect.severity, defect.hazard_geometry) == ("medium", None)
    assert expected_reason in defect.severity_rule


@pytest.mark.parametrize(("label", "is_obstacle"), [("pothole", True), ("alligator", False)])
def test_high_area_is_an_obstacle_only_if_it_is_a_hole(label, is_obstacle):
    defect = measure_square_box(label, severity_limits={"alligator": (0.1, 0.2)})
    assert (defect.severity, defect.hazard_geometry is not None) == ("high", is_obstacle)
