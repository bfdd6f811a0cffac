"""Compare stated uncertainties with true errors, over seeded random flights above photographs of real cracks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import shapely
import typer
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from skimage.morphology import skeletonize

from benchmarks.surveys import (
    FRAME_RATE_HZ,
    NADIR,
    SURFACE_INTENSITY,
    SimulatedSurvey,
    compress_image,
    generate_pavement,
    render_view,
)
from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.geometry.polylines import extract_paths
from crack_perception.inference.detector import Detections, Detector
from crack_perception.survey.records import Defect

_TEXEL_M = 0.004
_TEXTURE_SHAPE = (1800, 4000)
_CRACK_COLUMNS_PX = (1000, 1800, 2600)
_START_X_M, _END_X_M, _SPEED_M_S = 2.0, 14.0, 3.0
_APPROACH_DURATION_S = 4  # over intact pavement, where the detector is not run
_POSE_RATE_HZ = 30
_MIN_CRACK_LENGTH_PX, _MIN_BRANCH_LENGTH_PX, _MAX_GAP_PX = 250, 30, 10
_MAX_MATCH_DISTANCE_M = 1.0


class CrackPhotograph(NamedTuple):
    image: ImageU8
    mask: ImageU8
    centerline: shapely.LineString  # in pixels


class Flight(NamedTuple):
    altitude_m: float  # above the ground
    ground_z_m: float
    slope: float
    lag_s: float
    tilt_deg: float
    position_noise_m: float
    attitude_noise_deg: float

    @classmethod
    def sample_flight(cls, rng: Generator) -> "Flight":
        return cls(*rng.uniform((2, -3, -0.08, 0, 0, 0, 0), (3.5, 1, 0.08, 0.2, 25, 0.02, 0.3)))

    def compute_pose(self, time_s: float) -> tuple[Float64Array, Rotation]:
        """Return the camera's true pose. The vehicle sways, as a multirotor does."""
        x_m = _START_X_M + _SPEED_M_S * time_s + 0.2 * np.sin(1.7 * time_s)
        position = np.array([x_m, 0.2 * np.sin(time_s), self.ground_z_m + self.slope * x_m + self.altitude_m])
        angles_deg = 4 * np.sin(np.array([0.9, 1.6, 2.3]) * time_s) - (0, self.tilt_deg, 0)
        return position, Rotation.from_euler("ZYX", angles_deg, degrees=True) * NADIR

    def compute_map_from_texture(self) -> Float64Array:
        along = np.array([1, 0, self.slope]) / np.hypot(1, self.slope)
        origin = (0, _TEXEL_M * _TEXTURE_SHAPE[0] / 2, self.ground_z_m)
        return np.column_stack([_TEXEL_M * along, (0, -_TEXEL_M, 0), origin])


def load_photographs(image_directory: Path, mask_directory: Path) -> Iterator[CrackPhotograph]:
    """Yield the photographs whose masks show one long crack without branches."""
    for path in sorted(image_directory.glob("*.jpg")):
        mask = np.asarray(cv2.imread(str(mask_directory / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE), np.uint8)
        points = np.argwhere(skeletonize(mask > 0))[:, ::-1].astype(float)  # type: ignore[no-untyped-call]
        paths = list(extract_paths(points, _MAX_GAP_PX, _MIN_BRANCH_LENGTH_PX))
        if len(paths) == 1 and len(paths[0]) >= _MIN_CRACK_LENGTH_PX:
            centerline = shapely.LineString(points[paths[0]]).simplify(2)
            yield CrackPhotograph(np.asarray(cv2.imread(str(path)), np.uint8), mask, centerline)


def paste_photograph(texture: ImageU8, photograph: CrackPhotograph, left_px: int) -> Float64Array:
    """Blend the crack and its surroundings into `texture`, and return its centerline's (N, 2) texture pixels."""
    height, width = photograph.mask.shape
    top_px = (len(texture) - height) // 2
    window = texture[top_px : top_px + height, left_px : left_px + width]
    gain = SURFACE_INTENSITY / np.median(photograph.image[photograph.mask == 0], axis=0)
    surroundings = cv2.dilate((photograph.mask > 0).astype(np.float32), np.ones((61, 61)))
    opacity = cv2.GaussianBlur(surroundings, (0, 0), 10)[..., None]
    window[:] = (opacity * gain * photograph.image + (1 - opacity) * window).clip(0, 255)
    return np.asarray(shapely.get_coordinates(photograph.centerline) + np.array([left_px, top_px]))


def survey_flight(
    flight: Flight, pavement: ImageU8, texture: ImageU8, detector: Detector, rng: Generator
) -> list[Defect]:
    """Survey the cracked `texture`, after an approach over `pavement`."""
    survey = SimulatedSurvey(detector)
    extended_texture = np.hstack([pavement, texture])
    texture_from_extended = np.array([[1, 0, -pavement.shape[1]], [0, 1, 0], [0, 0, 1]])
    map_from_texture = flight.compute_map_from_texture() @ texture_from_extended
    no_detections = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), [])
    end_index = round((_END_X_M - _START_X_M) / _SPEED_M_S * _POSE_RATE_HZ)
    for pose_index in range(-(_APPROACH_DURATION_S + 1) * _POSE_RATE_HZ, end_index):
        stamp_s = pose_index / _POSE_RATE_HZ
        position, rotation = flight.compute_pose(stamp_s)
        attitude_error = Rotation.from_rotvec(rng.normal(0, flight.attitude_noise_deg, 3), degrees=True)
        survey.add_pose(stamp_s, position + rng.normal(0, flight.position_noise_m, 3), attitude_error * rotation)
        if stamp_s >= -_APPROACH_DURATION_S and pose_index % (_POSE_RATE_HZ // FRAME_RATE_HZ) == 0:
            pose = flight.compute_pose(stamp_s - flight.lag_s)
            image = compress_image(render_view(extended_texture, map_from_texture, *pose, SURFACE_INTENSITY))
            survey.add_frame(stamp_s, image, detector(image, mask=True) if stamp_s >= 0 else no_detections)
    return survey.finish_survey()


def compute_center(points: Float64Array) -> Float64Array:
    return np.asarray((points.min(axis=0) + points.max(axis=0)) / 2)


def compare_crack(
    photograph: CrackPhotograph, true_points: Float64Array, defects: Sequence[Defect]
) -> dict[str, tuple[float, float]]:
    """Return the nearest line's error and stated standard deviation, for each measurement that it has."""
    lines = [defect for defect in defects if defect.length_m]
    centers = np.array([compute_center(shapely.get_coordinates(line.geometry, include_z=True)) for line in lines])
    distances_m = np.linalg.norm(centers.reshape(-1, 3) - compute_center(true_points), axis=1)
    if distances_m.min(initial=np.inf) > _MAX_MATCH_DISTANCE_M:
        return {}
    defect, length_px = lines[distances_m.argmin()], photograph.centerline.length
    true_width_mm = np.count_nonzero(photograph.mask) / length_px * _TEXEL_M * 1000
    results = {"Position, m": (float(distances_m.min()), defect.position_sigma_m)}
    if defect.length_m and defect.length_sigma_m:
        results["Length, m"] = abs(defect.length_m - length_px * _TEXEL_M), defect.length_sigma_m
    if defect.width_mm and defect.width_sigma_mm:
        results["Width, mm"] = abs(defect.width_mm - true_width_mm), defect.width_sigma_mm
    return results


def main(
    image_directory: Annotated[Path, typer.Argument(help="JPEG photographs of cracks, such as DeepCrack's.")],
    mask_directory: Annotated[Path, typer.Argument(help="Their PNG masks.")],
    model: str = "surface",
    flight_count: Annotated[int, typer.Option("--count")] = 40,
    first_seed: int = 0,
) -> None:
    """Print how often the error is within twice the stated uncertainty, and the medians of both."""
    photographs, detector = list(load_photographs(image_directory, mask_directory)), Detector(model)
    pavement = generate_pavement(_TEXTURE_SHAPE, np.random.default_rng(0))
    results = defaultdict(list)
    for seed in range(first_seed, first_seed + flight_count):
        rng, texture = np.random.default_rng(seed), pavement.copy()
        flight = Flight.sample_flight(rng)
        chosen = [photographs[index] for index in rng.choice(len(photographs), len(_CRACK_COLUMNS_PX), replace=False)]
        centerlines = [paste_photograph(texture, *pair) for pair in zip(chosen, _CRACK_COLUMNS_PX, strict=True)]
        defects = survey_flight(flight, pavement, texture, detector, rng)
        for photograph, pixels in zip(chosen, centerlines, strict=True):
            true_points = np.column_stack([pixels, np.ones(len(pixels))]) @ flight.compute_map_from_texture().T
            for name, result in compare_crack(photograph, true_points, defects).items():
                results[name].append(result)

    print(f"{flight_count * len(_CRACK_COLUMNS_PX)} cracks from {len(photographs)} photographs\n")
    print("| | Records | Within 2 sigma | Median error | Median sigma |\n|---|---|---|---|---|")
    for name, pairs in results.items():
        errors, sigmas = np.transpose(pairs)
        medians = f"{np.median(errors):.2g} | {np.median(sigmas):.2g}"
        print(f"| {name} | {len(errors)} | {np.mean(errors <= 2 * sigmas):.0%} | {medians} |")


if __name__ == "__main__":
    typer.run(main)
