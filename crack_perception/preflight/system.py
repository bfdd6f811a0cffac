"""Checks of the platform, the installed libraries, the GPU and the cache directory."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from crack_perception.inference.backends.cache import get_cache_directory
from crack_perception.preflight.results import CheckResult, Status
from crack_perception.preflight.worker import WorkerError, WorkerProcess

_DISTRIBUTIONS = (
    "crack_perception",
    "torch",
    "torchvision",
    "timm",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "torch-tensorrt",
    "tensorrt",
)
_NVIDIA_PCI_VENDOR = "0x10de"
_DISPLAY_PCI_CLASS_PREFIX = "0x03"
_JETSON_RELEASE_FILE = "etc/nv_tegra_release"
_GPU_DEVICE_PATTERNS = _JETSON_RELEASE_FILE, "dev/nvgpu", "dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so.1"
_CUDA_REMEDY = (
    "install the NVIDIA driver and a CUDA build of torch; on a Jetson, NVIDIA's build for your JetPack "
    "(docs/installation.md). In Docker, pass --runtime nvidia. To fly on the CPU, check with --backend openvino"
)


def check_versions() -> Iterator[CheckResult]:
    """List the platform and the version of each library that affects inference."""
    yield CheckResult(Status.OK, "Platform", f"Python {platform.python_version()} on {platform.platform()}")
    with suppress(OSError):
        yield CheckResult(Status.OK, "Jetson Linux", Path("/", _JETSON_RELEASE_FILE).read_text().partition("\n")[0])
    versions = {}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    descriptions = [f"{name} {installed_version}" for name, installed_version in versions.items()]
    yield CheckResult(Status.OK, "Installed", ", ".join(descriptions))


def has_nvidia_hardware(root: Path = Path("/")) -> bool:
    """Return whether the file system shows an NVIDIA GPU, even one without a driver or a CUDA build of torch."""
    if any(any(root.glob(pattern)) for pattern in _GPU_DEVICE_PATTERNS):
        return True
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA_PCI_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_PCI_CLASS_PREFIX)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def check_gpu(worker: WorkerProcess) -> CheckResult:
    """Return SKIP if there is no NVIDIA GPU, OK if torch can use it, and FAIL if it cannot."""
    try:
        return CheckResult(Status.OK, "GPU", worker.run(_describe_cuda_device))
    except WorkerError as error:
        if has_nvidia_hardware():
            return CheckResult(Status.FAIL, "GPU", f"an NVIDIA GPU is present but unusable: {error}", _CUDA_REMEDY)
        return CheckResult(Status.SKIP, "GPU", "no NVIDIA GPU found")


def _describe_cuda_device() -> str:
    import torch

    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    memory_gib = device.total_memory / 2**30
    return (
        f"{device.name}, compute capability {device.major}.{device.minor}, {memory_gib:.0f} GiB, "
        f"CUDA {torch.version.cuda}"
    )


def check_cache_directory() -> CheckResult:
    """Check that compiled models can be cached."""
    directory = get_cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        detail = f"{directory} is not writable, so every start compiles the model: {error}"
        return CheckResult(Status.WARN, "Cache", detail, "set XDG_CACHE_HOME to a writable directory")
    return CheckResult(Status.OK, "Cache", str(directory))
