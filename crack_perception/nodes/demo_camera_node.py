"""The simulated drone: publishes images, calibration, poses and GPS fixes."""

import cv2
import pymap3d
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from crack_perception.arrays import ImageU8
from crack_perception.messages.images import fill_image
from crack_perception.messages.topics import get_camera_info_topic
from crack_perception.nodes.camera_subscription import resolve_camera_topic
from crack_perception.simulation.flight import FOCAL_PX, HEIGHT, NADIR_QUATERNION, RATE_HZ, WIDTH, SimulatedFlight

_ORIGIN_WGS84 = 45.0, -30.0, 0.0  # in the Atlantic, so that the simulated road is not mistaken for a real one
_GPS_SIGMA_M = 0.02


class SimulatedSensorPublisher:
    """Publishes the localizer's inputs for the simulated flight's frames, resized by `image_scale`."""

    def __init__(self, node: Node, image_topic: str, image_scale: float = 1) -> None:
        self._image_scale = image_scale
        self._camera_info_publisher = node.create_publisher(CameraInfo, get_camera_info_topic(image_topic), 1)
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 10)
        self._gps_publisher = node.create_publisher(NavSatFix, "gps/fix", 1)

    def publish(self, header: Header, position_m: tuple[float, float, float]) -> None:
        self._camera_info_publisher.publish(_build_camera_info(header, self._image_scale))
        self._tf_publisher.publish(TFMessage(transforms=[_build_transform(header, position_m)]))
        self._gps_publisher.publish(_build_fix(header, position_m))


class DemoCamera(Node):
    """Publishes the simulated flight in a loop, and pauses while the image topic has no subscriber."""

    def __init__(self) -> None:
        super().__init__("demo_camera")
        self.flight = SimulatedFlight()
        self.published_frame_count = 0
        self._is_compressed = self.declare_parameter("transport", "raw").value == "compressed"
        self.topic = resolve_camera_topic(self, "image", self._is_compressed)
        self._image_publisher = self.create_publisher(CompressedImage if self._is_compressed else Image, self.topic, 1)
        self._sensor_publisher = SimulatedSensorPublisher(self, self.topic)
        self.create_timer(1 / RATE_HZ, self.on_timer)

    def on_timer(self) -> None:
        if not self._image_publisher.get_subscription_count():
            return
        frame_index = self.published_frame_count
        image = self.flight.render_frame(frame_index)
        header = Header(stamp=self.get_clock().now().to_msg(), frame_id="demo_optical_frame")
        self._sensor_publisher.publish(header, self.flight.get_position_m(frame_index))
        self._image_publisher.publish(self._build_image_message(header, image))
        self.on_frame_published(frame_index, header, image)
        self.published_frame_count += 1

    def on_frame_published(self, frame_index: int, header: Header, image: ImageU8) -> None:
        """Called after each frame, for subclasses."""

    def _build_image_message(self, header: Header, image: ImageU8) -> Image | CompressedImage:
        if not self._is_compressed:
            return fill_image(Image(header=header), image)
        message = CompressedImage(header=header, format="jpeg")
        message.data.frombytes(cv2.imencode(".jpg", image)[1].tobytes())
        return message


def _build_camera_info(header: Header, image_scale: float) -> CameraInfo:
    width, height, focal_px = round(WIDTH * image_scale), round(HEIGHT * image_scale), FOCAL_PX * image_scale
    intrinsics = [focal_px, 0.0, (width - 1) / 2, 0.0, focal_px, (height - 1) / 2, 0.0, 0.0, 1.0]
    return CameraInfo(header=header, width=width, height=height, distortion_model="plumb_bob", k=intrinsics)


def _build_transform(header: Header, position_m: tuple[float, float, float]) -> TransformStamped:
    stamped = TransformStamped(header=Header(stamp=header.stamp, frame_id="map"), child_frame_id=header.frame_id)
    translation, rotation = stamped.transform.translation, stamped.transform.rotation
    translation.x, translation.y, translation.z = position_m
    rotation.x, rotation.y, rotation.z, rotation.w = NADIR_QUATERNION
    return stamped


def _build_fix(header: Header, position_m: tuple[float, float, float]) -> NavSatFix:
    fix = NavSatFix(header=header, position_covariance_type=NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN)
    fix.status.status = fix.status.STATUS_GBAS_FIX
    fix.position_covariance[::4] = _GPS_SIGMA_M**2  # the diagonal
    fix.latitude, fix.longitude, fix.altitude = map(float, pymap3d.enu2geodetic(*position_m, *_ORIGIN_WGS84))
    return fix
