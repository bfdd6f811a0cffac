"""A synthetic surface with known cracks, a camera above it, and surveys and bags of what the camera sees."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import cv2
import numpy as np
import pymap3d
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from support import make_pavement

from crack_perception.geometry.camera import Camera
from crack_perception.geometry.transforms import Pose
from crack_perception.inference.engine import Detections
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameHeader, FrameReference
from crack_perception.survey.mapper import SurveyMapper
from crack_perception.survey.tf_localizer import TfLocalizer

IMAGE_SIZE, FOCAL_PX, ALTITUDE_M = (640, 360), 500.0, 2.0
GSD_M = ALTITUDE_M / FOCAL_PX
CAMERA = Camera(IMAGE_SIZE, (FOCAL_PX, FOCAL_PX), (319.5, 179.5))
CAMERA_FRAME = "lens"
INTRINSICS = np.array([[FOCAL_PX, 0, 319.5], [0, FOCAL_PX, 179.5], [0, 0, 1]])
NADIR = Rotation.from_matrix([[0, -1, 0], [-1, 0, 0], [0, 0, -1]])
ORIGIN = 48.0, 11.0, 0.0  # latitude, longitude and altitude of the map's origin
START_NS = 1_800_000_000 * 10**9
ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "pothole", "repair")
_TEXEL_M = GSD_M / 2
_GROUND_FROM_TEXTURE = np.array([[_TEXEL_M, 0, -2], [0, _TEXEL_M, -2], [0, 0, 1]])
TYPESTORE = get_typestore(Stores.ROS2_JAZZY)


def make_crack_points(start, end, seed=0):
    """Return points from `start` to `end`, about 5 cm apart, with 9 mm of noise."""
    direction = np.subtract(end, start)
    fractions = np.linspace(0, 1, max(8, int(20 * np.hypot(*direction))))[:, None]
    return start + fractions * direction + np.random.default_rng(seed).normal(0, 0.009, (len(fractions), 2))


def make_detections(box_xyxy, label, mask=None):
    return Detections(np.float32([box_xyxy]), np.float32([0.8]), [label], mask)


def compute_mask_box(mask):
    x, y, width, height = cv2.boundingRect(mask)
    return [x, y, x + width, y + height]


class SyntheticGround:
    """The plane z = 0 from (-2, -2) to (8, 2). Each crack is a pair of its points and its width, in metres."""

    def __init__(self, *cracks):
        self.cracks = cracks
        self._crack_masks = np.zeros((len(cracks), 2000, 5000), np.uint8)
        for mask, (points, width_m) in zip(self._crack_masks, cracks, strict=True):
            texels = ((points + 2) / _TEXEL_M).round().astype(np.int32)
            cv2.polylines(mask, [texels], False, 255, round(width_m / _TEXEL_M) - 1)
        self._texture = cv2.resize(make_pavement(2500, 1000), (5000, 2000))
        self._texture[self._crack_masks.any(0)] = 60

    def render_frame(self, position, rotation):
        """Return the image from a camera pose, and its ground-truth detections."""
        camera_from_ground = rotation.inv().as_matrix() @ np.column_stack([np.eye(3)[:, :2], np.negative(position)])
        homography = INTRINSICS @ camera_from_ground @ _GROUND_FROM_TEXTURE
        image = cv2.warpPerspective(self._texture, homography, IMAGE_SIZE, borderValue=(150,) * 3)
        mask, boxes = np.zeros(IMAGE_SIZE[::-1], np.uint8), []
        for texture_mask in self._crack_masks:
            crack_mask = cv2.warpPerspective(texture_mask, homography, IMAGE_SIZE, flags=cv2.INTER_NEAREST)
            x0, y0, x1, y1 = box = compute_mask_box(crack_mask)
            if max(x1 - x0, y1 - y0) > 20:
                mask |= crack_mask
                boxes.append(box)
        labels = ["transverse" if x1 - x0 > y1 - y0 else "longitudinal" for x0, y0, x1, y1 in boxes]
        return image, Detections(np.float32(boxes).reshape(-1, 4), np.full(len(boxes), 0.8, np.float32), labels, mask)


def map_detections(render_frame, transform):
    """Return a renderer that applies `transform` to the detections of `render_frame`."""

    def render_transformed_frame(position, rotation):
        image, detections = render_frame(position, rotation)
        return image, transform(detections)

    return render_transformed_frame


def relabel_detections(render_frame, label):
    """Return a renderer that gives every detection of `render_frame` the class `label`."""
    return map_detections(render_frame, lambda detections: replace(detections, labels=[label] * len(detections.labels)))


@dataclass
class Waypoint:
    x_m: float
    y_m: float = 0.0
    yaw_deg: float = 0.0
    tilt_deg: float = 0.0
    position_error_m: tuple = (0.0, 0.0)  # added to the reported position
    altitude_m: float = ALTITUDE_M

    @property
    def position(self):
        return self.x_m, self.y_m, self.altitude_m

    @property
    def rotation(self):
        return Rotation.from_euler("ZY", [self.yaw_deg, -self.tilt_deg], degrees=True) * NADIR


def make_leg(start_x_m, end_x_m, **waypoint_fields):
    """Return waypoints along the x axis, 0.2 m apart."""
    waypoint_count = round(abs(end_x_m - start_x_m) / 0.2) + 1
    return [Waypoint(x_m, **waypoint_fields) for x_m in np.linspace(start_x_m, end_x_m, waypoint_count)]


def describe_detector(classes=ROAD_CLASSES):
    """Return a `DetectorDescription`. Each class is a name or a mapping, as in a model card."""
    defect_classes = [DefectClass.model_validate(declaration) for declaration in classes]
    return SimpleNamespace(
        settings={"model": "ground truth"},
        defect_classes={defect_class.name: defect_class for defect_class in defect_classes},
    )


def make_header(stamp_s, index=None, source="flight"):
    reference = FrameReference(source=source, topic="/camera", stamp_ns=round(stamp_s * 1e9), index=index)
    return FrameHeader(stamp_s, CAMERA_FRAME, reference)


class SimulatedSurvey:
    """A mapper and its localizer, given ground-truth detections in place of a network's.

    The plane is configured, unless `surface_point` is None.
    """

    def __init__(self, store=None, classes=ROAD_CLASSES, **settings):
        config = SurveyConfig(**{"surface_point": (0, 0, 0), **settings})
        self.localizer = TfLocalizer(config)
        self.localizer.add_camera(CAMERA_FRAME, CAMERA)
        self.mapper = SurveyMapper(config, describe_detector(classes), self.localizer, store)
        self.detection_ids = []  # one list per frame

    def add_pose(self, stamp_s, position, rotation):
        self.localizer.add_transform("map", CAMERA_FRAME, Pose(stamp_s, position, rotation.as_quat()), is_static=False)

    def add_frame(self, stamp_s, image, detections):
        header = make_header(stamp_s, index=len(self.detection_ids))
        self.mapper.add_frame(image, detections, header, self.detection_ids.append)

    def fly_waypoints(self, render_frame, waypoints, start_s=0.0):
        """Add a frame for each waypoint at 10 Hz, save, and return all the defects in order of id."""
        for index, waypoint in enumerate(waypoints):
            stamp_s = start_s + index / 10
            self.add_pose(stamp_s, np.add(waypoint.position, (*waypoint.position_error_m, 0)), waypoint.rotation)
            self.add_frame(stamp_s, *render_frame(waypoint.position, waypoint.rotation))
        self.mapper.save()
        return sorted(self.mapper.defects.values(), key=lambda defect: defect.id)


def make_message(message_type, *fields):
    return TYPESTORE.types[message_type.replace("/", "/msg/")](*fields)


def _make_quaternion(rotation):
    return make_message("geometry_msgs/Quaternion", *rotation.as_quat())


def _make_tf_message(map_header, waypoint):
    translation = make_message("geometry_msgs/Vector3", *waypoint.position)
    transform = make_message("geometry_msgs/Transform", translation, _make_quaternion(waypoint.rotation))
    stamped = make_message("geometry_msgs/TransformStamped", map_header, CAMERA_FRAME, transform)
    return make_message("tf2_msgs/TFMessage", [stamped])


def _make_body_pose(map_header, waypoint):
    position = make_message("geometry_msgs/Point", *waypoint.position)
    pose = make_message("geometry_msgs/Pose", position, _make_quaternion(waypoint.rotation * NADIR.inv()))
    return make_message("geometry_msgs/PoseStamped", map_header, pose)


def _make_fix(header, waypoint, map_yaw_deg):
    enu_position = Rotation.from_euler("z", map_yaw_deg, degrees=True).apply(waypoint.position)
    status, covariance = make_message("sensor_msgs/NavSatStatus", 2, 1), np.eye(3).ravel() * 4e-4
    geodetic_position = pymap3d.enu2geodetic(*enu_position, *ORIGIN)
    return make_message("sensor_msgs/NavSatFix", header, status, *geodetic_position, covariance, 2)


def _make_camera_info(header):
    matrices = np.zeros(5), INTRINSICS.ravel(), np.eye(3).ravel(), np.zeros(12)
    roi = make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return make_message("sensor_msgs/CameraInfo", header, *IMAGE_SIZE[::-1], "plumb_bob", *matrices, 0, 0, roi)


def generate_flight_messages(ground, waypoints, map_yaw_deg=0):
    """Yield (time_ns, topic, rosbags message) at 10 Hz, with the pose both on /tf and on /pose."""
    for index, waypoint in enumerate(waypoints):
        time_ns = START_NS + index * 10**8
        stamp = make_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
        camera_header = make_message("std_msgs/Header", stamp, CAMERA_FRAME)
        map_header = make_message("std_msgs/Header", stamp, "map")
        image, _ = ground.render_frame(waypoint.position, waypoint.rotation)
        jpeg = cv2.imencode(".jpg", image)[1].ravel()
        image_message = make_message("sensor_msgs/CompressedImage", camera_header, "jpeg", jpeg)
        yield time_ns, "/tf", _make_tf_message(map_header, waypoint)
        yield time_ns, "/pose", _make_body_pose(map_header, waypoint)
        yield time_ns, "/fix", _make_fix(camera_header, waypoint, map_yaw_deg)
        yield time_ns, "/cam/camera_info", _make_camera_info(camera_header)
        yield time_ns, "/cam/image/compressed", image_message


def serialize_message(message):
    return bytes(TYPESTORE.serialize_cdr(message, message.__msgtype__))


def write_bag(directory, messages, excluded_topics=()):
    with Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {}
        for time_ns, topic, message in messages:
            if topic in excluded_topics:
                continue
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, message.__msgtype__, typestore=TYPESTORE)
            bag.write(connections[topic], time_ns, serialize_message(message))
    return directory
