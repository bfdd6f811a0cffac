"""Camera frames made of real photographs, and recordings of them."""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.files import list_files
from crack_perception.imaging.codecs import read_image

RATE_HZ = 30
FULL_HD = 1920, 1080
_MAX_PHOTOGRAPH_PX = 1080
_PAN_STEP_PX = 12


def generate_mosaics(image_directory: Path, size: tuple[int, int], frame_count: int) -> Iterator[ImageU8]:
    """Yield frames of (width, height), each a grid of the directory's photographs resized to squares."""
    width, height = size
    side_px = min(_MAX_PHOTOGRAPH_PX, height)
    row_count, column_count = math.ceil(height / side_px), math.ceil(width / side_px)
    squares = (cv2.resize(read_image(path), (side_px, side_px)) for path in cycle(list_files(image_directory)))
    for _ in range(frame_count):
        rows = [np.hstack(list(islice(squares, column_count))) for _ in range(row_count)]
        yield np.ascontiguousarray(np.vstack(rows)[:height, :width], np.uint8)


def encode_jpeg(frame: ImageU8) -> ImageU8:
    """Return the bytes of a JPEG of quality 85."""
    return np.asarray(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 85])[1])


def write_recordings(image_directory: Path, frame_count: int, output_directory: Path) -> None:
    """Write the same slow 1080p pan as `images/`, `video.mp4` and `bag/` in `output_directory`."""
    from rosbags.rosbag2 import Writer  # not among the flight requirements, with which benchmarks.gpu runs
    from rosbags.typesys import Stores, get_typestore

    width, height = FULL_HD
    panorama = next(generate_mosaics(image_directory, (width + frame_count * _PAN_STEP_PX, height), 1))
    (output_directory / "images").mkdir()
    video = cv2.VideoWriter(str(output_directory / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), RATE_HZ, FULL_HD)
    typestore, message_type = get_typestore(Stores.ROS2_JAZZY), "sensor_msgs/msg/CompressedImage"
    with Writer(output_directory / "bag", version=8) as bag:
        connection = bag.add_connection("/image/compressed", message_type, typestore=typestore)
        for frame_index in range(frame_count):
            left = frame_index * _PAN_STEP_PX
            frame = panorama[:, left : left + width].copy()
            video.write(frame)
            jpeg = encode_jpeg(frame)
            jpeg.tofile(output_directory / f"images/{frame_index:05d}.jpg")
            time_ns = (frame_index + 1) * 10**9 // RATE_HZ
            stamp = typestore.types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
            header = typestore.types["std_msgs/msg/Header"](stamp, "camera")
            message = typestore.types[message_type](header, "jpeg", jpeg)
            bag.write(connection, time_ns, typestore.serialize_cdr(message, message_type))
    video.release()
