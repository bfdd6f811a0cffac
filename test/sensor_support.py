"""Messages of a flight whose ground is not at z = 0, with a depth camera, a lidar, rangefinders or a MAVROS gimbal."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import shapely
from rosbags.typesys import get_types_from_msg
from scipy.spatial.transform import Rotation
from survey_support import (
    ALTITUDE_M,
    CAMERA_FRAME,
    TYPESTORE,
    make_message,
)

GROUND_Z_M = -1.5
CRACK_CENTERS_M = (1, 0, GROUND_Z_M), (3, 0.3, GROUND_Z_M)  # of the `two_crack_ground` fixture
GIMBAL_TOPIC = "/mavros/gimbal_control/device/attitude_status"
YAW_LOCK, YAW_IN_VEHICLE_FRAME, YAW_IN_EARTH_FRAME = 16, 32, 64
_DEPTH_SIZE, _DEPTH_FOCAL_PX = (80, 60), 50.0
_DOWNWARD = Rotation.from_euler("y", 90, degrees=True)
_FRD = Rotation.from_euler("x", 180, degrees=True)
_BODY_FROM_OPTICAL = Rotation.from_euler("xyz", (-90, 0, -90), degrees=True)
_GIMBAL_STATUS_FIELDS = """
std_msgs/Header header
uint8 target_system
uint8 target_component
uint16 flags
geometry_msgs/Quaternion q
float32 angular_velocity_x
float32 angular_velocity_y
float32 angular_velocity_z
uint32 failure_flags
"""
TYPESTORE.register(get_types_from_msg(_GIMBAL_STATUS_FIELDS, "mavros_msgs/msg/GimbalDeviceAttitudeStatus"))


def make_tf_message(header, *links):
    """Return a TFMessage. Each link is a parent frame, a child frame, a translation and a Rotation."""
    transforms = []
    for parent, child, translation, rotation in links:
        vector = make_message("geometry_msgs/Vector3", *map(float, translation))
        quaternion = make_message("geometry_msgs/Quaternion", *rotation.as_quat())
        transform = make_message("geometry_msgs/Transform", vector, quaternion)
        transforms.append(
            make_message("geometry_msgs/TransformStamped", replace(header, frame_id=parent), child, transform)
        )
    return make_message("tf2_msgs/TFMessage", transforms)


def make_range(header, frame_id, range_m):
    return make_message("sensor_msgs/Range", replace(header, frame_id=frame_id), 1, 0.01, 0.1, 40.0, range_m, 0.0)


def make_depth_info(header):
    width, height = _DEPTH_SIZE
    intrinsics = np.array([_DEPTH_FOCAL_PX, 0, width / 2, 0, _DEPTH_FOCAL_PX, height / 2, 0, 0, 1])
    matrices = np.zeros(5), intrinsics, np.eye(3).ravel(), np.zeros(12)
    roi = make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return make_message("sensor_msgs/CameraInfo", header, height, width, "plumb_bob", *matrices, 0, 0, roi)


def make_depth_image(header, encoding="32FC1"):
    width, height = _DEPTH_SIZE
    samples = np.full(width * height, ALTITUDE_M, "<f4")
    return make_message("sensor_msgs/Image", header, height, width, encoding, 0, 4 * width, samples.view(np.uint8))


def make_gimbal_status(header, rotation, flags):
    quaternion = make_message("geometry_msgs/Quaternion", *rotation.as_quat())
    header = replace(header, frame_id="base_link_frd")
    return make_message("mavros_msgs/GimbalDeviceAttitudeStatus", header, 0, 0, flags, quaternion, 0.0, 0.0, 0.0, 0)


def _make_vehicle_tf(header, position, *links):
    camera_link = "base_link", CAMERA_FRAME, (0, 0, 0), _DOWNWARD * _BODY_FROM_OPTICAL
    return make_tf_message(header, ("map", "base_link", position, Rotation.identity()), camera_link, *links)


def _generate_depth_image(header, position):
    yield "/tf", _make_vehicle_tf(header, position)
    yield "/cam/depth/camera_info", make_depth_info(header)
    yield "/cam/depth/image_raw", make_depth_image(header)


def _generate_compressed_depth(header, position):
    """The depth camera has its own frame, 0.1 m below the camera."""
    yield "/tf", _make_vehicle_tf(header, position, (CAMERA_FRAME, "depth", (0, 0, 0.1), Rotation.identity()))
    header = replace(header, frame_id="depth")
    png = cv2.imencode(".png", np.full(_DEPTH_SIZE[::-1], 1000 * ALTITUDE_M - 100, np.uint16))[1]
    data = np.frombuffer(struct.pack("<iff", 0, 0, 0) + png.tobytes(), np.uint8)
    yield "/cam/depth/camera_info", make_depth_info(header)
    image = make_message("sensor_msgs/CompressedImage", header, "16UC1; compressedDepth png", data)
    yield "/cam/depth/image_raw/compressedDepth", image


def _generate_point_cloud(header, position):
    yield "/tf", _make_vehicle_tf(header, position, ("base_link", "lidar", (0, 0, 0.2), Rotation.identity()))
    points = np.random.default_rng(0).uniform(-2, 2, (3000, 4)).astype("<f4")
    points[:, 3] = -ALTITUDE_M - 0.2
    fields = [make_message("sensor_msgs/PointField", name, 4 * index, 7, 1) for index, name in enumerate("ixyz")]
    layout = 1, len(points), fields, False, 16, points.nbytes
    data = points.view(np.uint8).ravel()
    yield "/points", make_message("sensor_msgs/PointCloud2", replace(header, frame_id="lidar"), *layout, data, True)


def _generate_ranges(header, position):
    """One rangefinder points forward at an obstacle, and one points down."""
    links = ("base_link", "front", (0, 0, 0), Rotation.identity()), ("base_link", "down", (0, 0, -0.1), _DOWNWARD)
    yield "/tf", _make_vehicle_tf(header, position, *links)
    yield "/front/range", make_range(header, "front", 5.0)
    yield "/down/range", make_range(header, "down", ALTITUDE_M - 0.1)


def _compute_tilted_vehicle_rotation(position):
    return Rotation.from_euler("ZYX", (30, 12, 8 * np.sin(position[0])), degrees=True)


def _compute_gimbal_rotation(yaw_deg):
    """Return MAVLink's attitude of a gimbal that points down, with `yaw_deg` clockwise."""
    return Rotation.from_euler("ZY", (yaw_deg, -90), degrees=True)


def _generate_gimbal_status(header, position):
    """The gimbal is locked to the east, and tf does not have the camera."""
    yield "/tf", make_tf_message(header, ("map", "base_link", position, _compute_tilted_vehicle_rotation(position)))
    yield GIMBAL_TOPIC, make_gimbal_status(header, _compute_gimbal_rotation(90), YAW_LOCK)


def _generate_gimbal_tf(header, position):
    """The gimbal follows the vehicle's heading, and is sent on tf as MAVROS does with `tf.send`."""
    links = [
        ("map", "base_link", position, _compute_tilted_vehicle_rotation(position)),
        ("base_link", "base_link_frd", (0, 0, 0), _FRD),
        ("base_link_frd", "gimbal_0", (0, 0, 0), _compute_gimbal_rotation(30)),
        ("gimbal_0", CAMERA_FRAME, (0, 0, 0), _FRD * _BODY_FROM_OPTICAL),
    ]
    yield "/tf", make_tf_message(header, *links)


_GENERATORS = {
    "depth image": _generate_depth_image,
    "compressed depth": _generate_compressed_depth,
    "point cloud": _generate_point_cloud,
    "rangefinders": _generate_ranges,
    "gimbal status": _generate_gimbal_status,
    "gimbal tf": _generate_gimbal_tf,
}
SCALE_SOURCES_BY_SENSOR = {
    "depth image": "depth",
    "compressed depth": "depth",
    "point cloud": "point cloud",
    "rangefinders": "range",
    "gimbal status": "parallax",
    "gimbal tf": "parallax",
}


def add_sensor(recorded_messages, sensor):
    """Return the `recorded_messages` fixture with the ground at GROUND_Z_M, and with the messages of `sensor`."""
    messages = []
    for time_ns, topic, message in recorded_messages:
        if topic == "/pose":
            position = message.pose.position.x, message.pose.position.y, message.pose.position.z + GROUND_Z_M
            header = replace(message.header, frame_id=CAMERA_FRAME)
            messages += [(time_ns, *entry) for entry in _GENERATORS[sensor](header, position)]
        elif topic != "/tf":
            messages.append((time_ns, topic, message))
    return messages


def assert_cracks_are_measured(survey, scale_source):
    centers_m = [np.mean(shapely.get_coordinates(defect.geometry, include_z=True), 0) for defect in survey.defects]
    np.testing.assert_allclose(centers_m, CRACK_CENTERS_M, atol=0.15)
    np.testing.assert_allclose([defect.length_m for defect in survey.defects], (1.22, 0.82), rtol=0.15)
    assert {defect.scale_source for defect in survey.defects} == {scale_source}
