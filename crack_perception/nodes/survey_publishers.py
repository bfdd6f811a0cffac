"""The survey's output topics: the defects near the vehicle, for navigation and RViz."""

from collections.abc import Sequence

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.lifecycle import LifecycleNode
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from crack_perception.arrays import Float64Array
from crack_perception.messages.defects import to_cloud, to_detection3d_array, to_markers, to_occupancy_grid
from crack_perception.nodes.detection_publishers import LATCHED_QOS
from crack_perception.nodes.message_types import create_message
from crack_perception.survey.hazards import CostGrid, build_cost_grid, sample_hazard_points
from crack_perception.survey.mapper import SurveyMapper
from crack_perception.survey.records import Defect


class SurveyPublishers:
    def __init__(self, node: LifecycleNode, mapper: SurveyMapper) -> None:
        self._node = node
        self._mapper = mapper
        self._defects_publisher = node.create_lifecycle_publisher(Detection3DArray, "~/cracks", 1)
        self._markers_publisher = node.create_lifecycle_publisher(MarkerArray, "~/markers", 10)
        self._hazards_publisher = node.create_lifecycle_publisher(PointCloud2, "~/hazards", 1)
        self._cost_publisher = node.create_lifecycle_publisher(OccupancyGrid, "~/cost", LATCHED_QOS)
        self._marker_ids: set[int] = set()  # published and not yet deleted
        self._published_grid: CostGrid | None = None

    def publish(self) -> None:
        """Publish the defects within `hazard_range_m` of the last localized frame, if there is one."""
        view, config = self._mapper.last_view, self._mapper.config
        if view is None:
            return
        header = Header(stamp=self._node.get_clock().now().to_msg(), frame_id=self._mapper.metadata.map_frame)
        center_m = view.plane.to_map(np.array([view.nadir_point.real, view.nadir_point.imag]))
        defects = self._mapper.find_defects_near(center_m, config.hazard_range_m)
        if self._defects_publisher.get_subscription_count():
            self._defects_publisher.publish(to_detection3d_array(create_message, defects, header))
        if self._markers_publisher.get_subscription_count():
            self._publish_markers(defects, header)
        if self._hazards_publisher.get_subscription_count():
            self._publish_hazards(defects, center_m, header)
        self._publish_cost_grid(defects, center_m, header)

    def close(self) -> None:
        publishers = self._defects_publisher, self._markers_publisher, self._hazards_publisher, self._cost_publisher
        for publisher in publishers:
            self._node.destroy_lifecycle_publisher(publisher)

    def _publish_markers(self, defects: Sequence[Defect], header: Header) -> None:
        deleted_ids = {defect_id for defect_id in self._marker_ids if defect_id not in self._mapper.defects}
        self._marker_ids = (self._marker_ids - deleted_ids) | {defect.id for defect in defects}
        self._markers_publisher.publish(to_markers(create_message, defects, deleted_ids, header))

    def _publish_hazards(self, defects: Sequence[Defect], center_m: Float64Array, header: Header) -> None:
        """Publish no empty cloud: on Humble and Jazzy, Nav2's iterator calls front() on its data."""
        points = sample_hazard_points(defects, self._mapper.config, center_m)
        if len(points):
            self._hazards_publisher.publish(to_cloud(create_message, points, header))

    def _publish_cost_grid(self, defects: Sequence[Defect], center_m: Float64Array, header: Header) -> None:
        """Publish the grid only if it has changed, since Nav2 logs a warning for each new mask."""
        grid, previous = build_cost_grid(defects, self._mapper.config, center_m), self._published_grid
        if previous and grid.origin_m == previous.origin_m and np.array_equal(grid.costs, previous.costs):
            return
        self._cost_publisher.publish(to_occupancy_grid(create_message, grid, header))
        self._published_grid = grid
