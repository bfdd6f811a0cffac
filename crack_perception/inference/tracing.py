"""Tracing of a crack through its box without a mask, as the darkest path from one end to the other."""

from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, ImageU8

_BACKGROUND_KERNEL_PX = 11
_LATERAL_STEP_COST = 0.5


def compute_local_darkness(grey: ImageU8) -> Float32Array:
    """Return how much darker each pixel is than its neighbourhood, in robust standard deviations.

    The background is a median, which does not respond to the edges of paint and patches.
    """
    background = cv2.medianBlur(grey, _BACKGROUND_KERNEL_PX).astype(np.float32)
    darkness = cv2.GaussianBlur(background - grey, (0, 0), 1)
    robust_std = 1.5 * np.median(abs(darkness)) + 0.3  # from the median absolute deviation, with a floor
    return np.asarray(darkness / robust_std, np.float32)


def find_darkest_path(darkness: Float32Array) -> NDArray[np.intp]:
    """Return one column per row, for the 8-connected path with the maximum darkness (dynamic programming)."""
    # arcsinh compresses large values, so that one dark stain cannot divert the path.
    path_scores = np.pad(2 * np.arcsinh(darkness / 2), ((0, 0), (1, 1)), constant_values=-np.inf)
    for previous_row, row in pairwise(path_scores):
        best_diagonal = np.maximum(previous_row[:-2], previous_row[2:]) - _LATERAL_STEP_COST
        row[1:-1] += np.maximum(previous_row[1:-1], best_diagonal)

    step_costs = np.array([_LATERAL_STEP_COST, 0, _LATERAL_STEP_COST])
    columns = [int(path_scores[-1].argmax())]
    for row in path_scores[-2::-1]:
        left_column = columns[-1] - 1
        columns.append(left_column + int((row[left_column : left_column + 3] - step_costs).argmax()))
    return np.array([column - 1 for column in reversed(columns)])  # removes the padding column
