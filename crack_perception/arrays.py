"""Type aliases for NumPy arrays."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

ImageU8: TypeAlias = NDArray[np.uint8]
Float32Array: TypeAlias = NDArray[np.float32]
Float64Array: TypeAlias = NDArray[np.float64]
ComplexPoints: TypeAlias = NDArray[np.complex128]
