"""The interfaces through which a survey gets camera poses and measurements of the surface."""

from typing import NamedTuple, Protocol, runtime_checkable

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.georeference import Georeference
from crack_perception.survey.frame_header import FrameHeader


class Localizer(Protocol):
    """Supplies the calibration and the pose of each frame's camera, and the map's georeference."""

    @property
    def map_frame(self) -> str:
        """The name of the fixed frame that the poses are in."""

    def get_missing_input(self, frame_id: str) -> str | None:
        """Return a message if no image from the camera `frame_id` can be located yet, and otherwise None."""

    def locate_camera(self, header: FrameHeader, image_size: tuple[int, int]) -> PosedCamera:
        """Return the frame's camera, or raise LocalizationError. The call may be repeated when more poses arrive."""

    def compute_georeference(self, is_final: bool = False) -> Georeference | None:
        """Return the current estimate, or None without GPS. `is_final` means that no more input will arrive."""


class DepthSample(NamedTuple):
    points: Float64Array  # (N, 3), in the sensor's frame
    source: str  # "depth" or "point cloud"
    is_part_of_camera: bool  # whether the sensor shares the camera's clock and mount
    transform: Float64Array  # from the sensor's frame: to the camera's if `is_part_of_camera`, and else to the map


class RangeHit(NamedTuple):
    point: Float64Array  # in the map frame
    direction: Float64Array  # of the beam, a unit vector in the map frame
    range_m: float
    has_mount: bool  # False if the beam's direction is only assumed


@runtime_checkable
class SurfaceSensors(Protocol):
    """An optional part of a `Localizer`. Each method returns at most one recent measurement for each sensor."""

    def find_depth_samples(self, header: FrameHeader, time_offset_s: float) -> list[DepthSample]:
        """Return the samples for a frame whose stamp is `time_offset_s` late, the preferred one first."""

    def find_range_hits(self, stamp_s: float) -> list[RangeHit]:
        """Return the hits at or before `stamp_s`, on the poses' clock."""
