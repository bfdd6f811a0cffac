import os
import sys
from importlib import import_module

import pytest

from crack_perception.errors import CheckpointError
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.inference.backends.child import compile_in_child
from crack_perception.models.checkpoint import Checkpoint

SPEC = EngineSpec(Checkpoint.open("road"), (256, 128), Heads.BOXES)
COMPILERS_SOURCE = """
import logging
import os

from crack_perception.errors import CheckpointError

def return_pid(spec):
    print("output from a library", flush=True)
    logging.getLogger("crack_perception.models").info("compiling for %s", spec.canvas_size)
    return str(os.getpid()).encode()

def raise_checkpoint_error(spec):
    raise CheckpointError(f"raised in process {os.getpid()}")

def raise_value_error(spec):
    raise ValueError(f"raised in process {os.getpid()}")
"""


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    """A module of compile functions that the child process can import."""
    (tmp_path / "fake_compilers.py").write_text(COMPILERS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("fake_compilers")
    del sys.modules["fake_compilers"]


def test_child_returns_its_result_and_forwards_log_records(compilers, caplog):
    with caplog.at_level("INFO", "crack_perception"):
        assert int(compile_in_child(compilers.return_pid, SPEC)) != os.getpid()
    assert caplog.messages == ["compiling for (256, 128)"]


def test_package_error_in_child_is_raised_in_parent(compilers):
    with pytest.raises(CheckpointError, match=rf"process (?!{os.getpid()}$)\d+"):
        compile_in_child(compilers.raise_checkpoint_error, SPEC)


def test_crash_in_child_is_reproduced_in_parent(compilers):
    with pytest.raises(ValueError, match=f"process {os.getpid()}$"):
        compile_in_child(compilers.raise_value_error, SPEC)


def test_parent_compiles_if_child_cannot_start(compilers, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert int(compile_in_child(compilers.return_pid, SPEC)) == os.getpid()
