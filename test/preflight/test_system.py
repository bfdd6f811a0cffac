import pytest

from crack_perception.preflight.results import Status
from crack_perception.preflight.system import check_cache_directory, has_nvidia_hardware

PCI_DEVICE = "sys/bus/pci/devices/0000:01:00.0"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param({}, False, id="nothing"),
        pytest.param({"etc/nv_tegra_release": "# R36 (release)"}, True, id="Jetson"),
        pytest.param({"dev/nvidia3": ""}, True, id="driver"),
        pytest.param({f"{PCI_DEVICE}/vendor": "0x10de\n", f"{PCI_DEVICE}/class": "0x030200\n"}, True, id="no driver"),
        pytest.param({f"{PCI_DEVICE}/vendor": "0x10de\n", f"{PCI_DEVICE}/class": "0x060400\n"}, False, id="bridge"),
        pytest.param({f"{PCI_DEVICE}/vendor": "0x8086\n", f"{PCI_DEVICE}/class": "0x030000\n"}, False, id="Intel"),
    ],
)
def test_nvidia_hardware_is_detected_without_torch(tmp_path, files, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert has_nvidia_hardware(tmp_path) == expected


def test_unwritable_cache_directory_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert check_cache_directory().status is Status.WARN
