"""Converts surveyed defects to the messages that Nav2 and RViz read."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from crack_perception.arrays import Float64Array
from crack_perception.geometry.map_shapes import get_map_outlines, limit_vertex_count
from crack_perception.geometry.planar import compute_principal_axis
from crack_perception.messages.detections import MessageFactory, make_hypothesis
from crack_perception.survey.hazards import CostGrid
from crack_perception.survey.records import Defect
from crack_perception.survey.severity import SEVERITY_COLORS

_MIN_BOX_SIDE_M = 0.02
_DEFAULT_LINE_WIDTH_M = 0.005  # of an outline, or of a line without a measured width
_MAX_MARKER_VERTICES = 2000
_TEXT_HEIGHT_M = 0.15
_SPACE_WIDTH_M = 0.05  # with 0, RViz sizes spaces for letters of 1 m
_NORMAL_SIGMA_RAD = 0.05
_FLOAT32_BYTES = 4


def to_detection3d_array(create_message: MessageFactory, defects: Sequence[Defect], header: Any) -> Any:
    """Build a Detection3DArray. Each box lies on the surface, with its x axis along the defect."""
    message = create_message("vision_msgs/msg/Detection3DArray")
    message.header = header
    for defect in defects:
        detection = create_message("vision_msgs/msg/Detection3D")
        detection.header = header
        detection.id = str(defect.id)
        _fill_oriented_box(detection.bbox, defect)
        detection.results = [make_hypothesis(create_message, defect.class_name, defect.confidence)]
        detection.results[0].pose.pose = detection.bbox.center
        detection.results[0].pose.covariance = _compute_covariance(defect, detection.bbox.size.x).ravel()
        message.detections.append(detection)
    return message


def to_markers(
    create_message: MessageFactory, defects: Sequence[Defect], deleted_ids: Iterable[int], header: Any
) -> Any:
    """Build a MarkerArray with an outline and a label for each defect, and DELETE markers for `deleted_ids`.

    Markers have no lifetime, so RViz keeps showing defects that are no longer near the vehicle.
    """
    message = create_message("visualization_msgs/msg/MarkerArray")

    def append_marker(namespace: str, defect_id: int) -> Any:
        marker = create_message("visualization_msgs/msg/Marker")
        marker.header, marker.ns, marker.id = header, namespace, defect_id
        message.markers.append(marker)
        return marker

    for defect_id in deleted_ids:
        for namespace in ("outline", "label"):
            marker = append_marker(namespace, defect_id)
            marker.action = marker.DELETE
    for defect in defects:
        endpoints = _compute_segment_endpoints(defect)
        outline = append_marker("outline", defect.id)
        outline.type = outline.LINE_LIST
        outline.scale.x = defect.width_mm / 1000 if defect.width_mm else _DEFAULT_LINE_WIDTH_M
        outline.points = [_fill_vector(create_message("geometry_msgs/msg/Point"), point) for point in endpoints]
        _fill_color(outline.color, SEVERITY_COLORS[defect.severity])

        label = append_marker("label", defect.id)
        label.type = label.TEXT_VIEW_FACING
        label.scale.x, label.scale.z = _SPACE_WIDTH_M, _TEXT_HEIGHT_M
        label.text = _format_label(defect)
        _fill_vector(label.pose.position, endpoints[0])
        _fill_color(label.color, SEVERITY_COLORS[defect.severity])
    return message


def to_cloud(create_message: MessageFactory, points: Float64Array, header: Any) -> Any:
    """Build an unordered PointCloud2 with float32 x, y and z fields from (N, 3) `points`."""
    message = create_message("sensor_msgs/msg/PointCloud2")
    for index, name in enumerate("xyz"):
        field = create_message("sensor_msgs/msg/PointField")
        field.name, field.offset = name, index * _FLOAT32_BYTES
        field.datatype, field.count = field.FLOAT32, 1
        message.fields.append(field)
    message.header = header
    message.height, message.width = 1, len(points)
    message.is_dense = True
    message.point_step = 3 * _FLOAT32_BYTES
    message.row_step = message.point_step * len(points)
    message.data = array("B", points.astype("<f4").tobytes())
    return message


def to_occupancy_grid(create_message: MessageFactory, grid: CostGrid, header: Any) -> Any:
    message = create_message("nav_msgs/msg/OccupancyGrid")
    message.header = header
    message.info.map_load_time = header.stamp
    message.info.resolution = grid.resolution_m
    message.info.height, message.info.width = grid.costs.shape
    _fill_vector(message.info.origin.position, np.array(grid.origin_m))
    message.data = array("b", grid.costs.tobytes())
    return message


def _fill_oriented_box(box: Any, defect: Defect) -> None:
    """Set a BoundingBox3D to the defect's extent along and across its principal axis."""
    u, v = compute_principal_axis(defect.plane_geometry)
    box_from_map = np.vstack([defect.plane.rotate_to_map(np.array([[u, v], [-v, u]])), defect.plane.axes[2]])
    points_in_box = shapely.get_coordinates(defect.geometry, include_z=True) @ box_from_map.T
    _fill_vector(box.center.position, (points_in_box.min(axis=0) + points_in_box.max(axis=0)) / 2 @ box_from_map)
    _fill_vector(box.center.orientation, Rotation.from_matrix(box_from_map.T).as_quat())
    _fill_vector(box.size, np.maximum(np.ptp(points_in_box, axis=0), _MIN_BOX_SIDE_M))


def _compute_covariance(defect: Defect, extent_m: float) -> Float64Array:
    """Return the (6, 6) covariance of the box's position and of its rotations about the map's axes."""
    yaw_sigma_rad = min(defect.position_sigma_m / (extent_m / 2), np.pi / 2)
    along_normal = np.outer(defect.plane.axes[2], defect.plane.axes[2])
    rotation_covariance = yaw_sigma_rad**2 * along_normal + _NORMAL_SIGMA_RAD**2 * (np.eye(3) - along_normal)
    return np.asarray(block_diag(defect.position_sigma_m**2 * np.eye(3), rotation_covariance))


def _format_label(defect: Defect) -> str:
    """Return, for example, "7 transverse, medium, 22 mm". The size is the one that sets the severity."""
    label = f"{defect.id} {defect.class_name}, {defect.severity}"
    if size_mm := defect.stretch_width_mm or defect.diameter_mm:
        return f"{label}, {size_mm:g} mm"
    return f"{label}, {defect.area_m2:g} m2" if defect.area_m2 else label


def _compute_segment_endpoints(defect: Defect) -> Float64Array:
    """Return the start and end of each segment of the defect's lines, as (2 * segments, 3) in the map."""
    geometry = limit_vertex_count(defect.geometry, defect.chart.axes, _MAX_MARKER_VERTICES)
    return np.vstack([np.repeat(line, 2, axis=0)[1:-1] for line in get_map_outlines(geometry)])


def _fill_vector(message: Any, values: Float64Array) -> Any:
    """Set the leading ones of the fields x, y, z and w, and return `message`."""
    for name, value in zip("xyzw", values.tolist(), strict=False):
        setattr(message, name, value)
    return message


def _fill_color(message: Any, hex_color: str) -> None:
    message.r, message.g, message.b = (byte / 255 for byte in bytes.fromhex(hex_color.removeprefix("#")))
    message.a = 1.0
