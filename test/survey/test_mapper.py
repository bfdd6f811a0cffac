from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from survey_support import (
    CAMERA,
    SimulatedSurvey,
    Waypoint,
    describe_detector,
    make_header,
    make_leg,
    map_detections,
)

from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.transforms import make_transform
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.mapper import SurveyMapper
from crack_perception.survey.store import SurveyStore, load_survey
from crack_perception.survey.surfaces import PlaneSurface
from crack_perception.survey.tracking.best_views import MAX_SOURCE_FRAMES

HOVER = Waypoint(1)  # above the first crack


class WaypointLocalizer:
    """A `Localizer` without tf: it looks each frame's pose up by the frame's index."""

    map_frame = "site"

    def __init__(self, waypoints):
        self._waypoints = waypoints

    def get_missing_input(self, frame_id):
        return None

    def locate_camera(self, header, image_size):
        waypoint = self._waypoints[header.reference.index]
        return PosedCamera(header.stamp_s, CAMERA, make_transform(waypoint.position, waypoint.rotation), 0.035)

    def compute_georeference(self, is_final=False):
        return None


@pytest.fixture(scope="module")
def hover_frame(two_crack_ground):
    return two_crack_ground.render_frame(HOVER.position, HOVER.rotation)


def test_source_frames_point_to_the_detections_of_each_defect(two_crack_ground, tmp_path):
    waypoints = make_leg(0, 4) + make_leg(4, 0)
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store)
        survey.fly_waypoints(two_crack_ground.render_frame, waypoints)

    defects = load_survey(tmp_path).defects
    assert len(defects) == 2
    for defect in defects:
        assert defect.view_count > MAX_SOURCE_FRAMES
        assert len({source_frame.reference for source_frame in defect.source_frames}) == MAX_SOURCE_FRAMES
        for source_frame in defect.source_frames:
            index = source_frame.reference.index
            assert source_frame.reference == make_header(index / 10, index).reference
            _, detections = two_crack_ground.render_frame(waypoints[index].position, waypoints[index].rotation)
            detection_index = survey.detection_ids[index].index(str(defect.id))
            assert source_frame.box_xyxy == tuple(detections.boxes[detection_index])


def test_first_source_frame_and_thumbnail_are_the_highest_scoring_view(hover_frame, tmp_path):
    image, detections = hover_frame
    darker_image = image // 2
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store)
        for stamp_s, (frame_image, score) in enumerate([(image, 0.5), (darker_image, 0.9), (image, 0.7)]):
            survey.add_pose(stamp_s, HOVER.position, HOVER.rotation)
            survey.add_frame(stamp_s, frame_image, replace(detections, scores=np.float32([score])))
        survey.mapper.save()

    stored = load_survey(tmp_path)
    [defect] = stored.defects
    assert [source_frame.reference.index for source_frame in defect.source_frames] == [1, 2, 0]
    thumbnail = cv2.imdecode(np.frombuffer(stored.thumbnails[defect.id], np.uint8), cv2.IMREAD_COLOR)
    assert thumbnail.mean() == pytest.approx(darker_image.mean(), abs=5)


def test_frame_waits_for_a_late_pose(hover_frame):
    survey = SimulatedSurvey()
    survey.add_pose(0, HOVER.position, HOVER.rotation)
    survey.add_frame(0.05, *hover_frame)
    assert survey.detection_ids == []
    survey.add_pose(0.1, HOVER.position, HOVER.rotation)
    survey.add_frame(0.1, *hover_frame)
    assert survey.detection_ids == [["1"], ["1"]]


def test_frame_is_skipped_after_the_pose_timeout_or_at_the_final_save(hover_frame):
    survey = SimulatedSurvey()
    survey.add_pose(0, HOVER.position, HOVER.rotation)
    survey.add_frame(0.1, *hover_frame)
    survey.add_frame(2, *hover_frame)
    assert survey.detection_ids == [[""]]
    survey.mapper.save(is_final=True)
    assert (survey.detection_ids, survey.mapper.metadata.skipped_frame_count) == ([[""], [""]], 2)


def test_repeated_stamp_from_one_source_is_skipped(hover_frame):
    survey = SimulatedSurvey()
    survey.add_pose(0, HOVER.position, HOVER.rotation)
    for _ in range(3):
        survey.add_frame(0, *hover_frame)
    survey.mapper.save()
    assert survey.mapper.metadata.skipped_frame_counts == {"the image has the same stamp as the previous one": 2}
    assert survey.mapper.defects == {}


def test_flawed_frames_add_defects_but_no_coverage_or_width(two_crack_ground, tmp_path):
    render_blurred_frame = map_detections(
        two_crack_ground.render_frame, lambda detections: replace(detections, flaw="blurred")
    )
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store)
        survey.fly_waypoints(render_blurred_frame, make_leg(0, 4))
        stored = load_survey(tmp_path)
        after_sharp_pass = survey.fly_waypoints(two_crack_ground.render_frame, make_leg(4, 0), start_s=3)

    assert [defect.width_status for defect in stored.defects] == ["not measured"] * 2
    assert stored.coverage == []
    assert stored.metadata.located_frame_count == 0
    assert stored.metadata.skipped_frame_counts == {"the image is too blurred to count as inspected": 21}
    assert [defect.width_status for defect in after_sharp_pass] == ["measured"] * 2


def test_mapper_accepts_another_localizer_and_surface(two_crack_ground):
    """The frames are separate image files with one stamp, and their poses put the ground at z = -1.5."""
    waypoints = make_leg(0, 2)
    localizer = WaypointLocalizer([replace(waypoint, altitude_m=waypoint.altitude_m - 1.5) for waypoint in waypoints])
    surface = PlaneSurface(SurveyConfig(surface_point=(0, 0, -1.5)))
    mapper = SurveyMapper(SurveyConfig(), describe_detector(), localizer, surface=surface)
    for index, waypoint in enumerate(waypoints):
        image, detections = two_crack_ground.render_frame(waypoint.position, waypoint.rotation)
        mapper.add_frame(image, detections, make_header(0, index, source=f"{index}.jpg"), on_ids=lambda _: None)
    mapper.save(is_final=True)

    [defect] = mapper.defects.values()
    assert (defect.width_mm, defect.plane.offset_m) == (pytest.approx(14, rel=0.15), pytest.approx(-1.5))
    assert (mapper.metadata.map_frame, mapper.metadata.located_frame_count) == ("site", len(waypoints))


def test_find_defects_near_filters_by_distance(two_crack_ground):
    survey = SimulatedSurvey()
    far_defect, near_defect = survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))
    assert survey.mapper.find_defects_near(np.array([4, 0, 0]), 25) == [far_defect, near_defect]
    assert survey.mapper.find_defects_near(np.array([4, 0, 0]), 2) == [near_defect]
