# The newest Python that the ROS wheels exist for, if it is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
# ROS stays on this machine, and a sourced ROS installation stays out of .venv.
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
unexport PYTHONPATH AMENT_PREFIX_PATH RMW_IMPLEMENTATION ROS_DISTRO ROS_LOCALHOST_ONLY
export LD_LIBRARY_PATH := $(shell echo "$$LD_LIBRARY_PATH" | tr : '\n' | grep -v /opt/ros/ | paste -sd :)

.PHONY: demo test lint setup benchmark peer

demo: setup
	ROS_DOMAIN_ID=$${ROS_DOMAIN_ID:-87} FASTRTPS_DEFAULT_PROFILES_FILE="$(CURDIR)/config/fastdds.xml" \
		$(BIN)/python -m crack_perception.nodes.demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

PHOTOGRAPHS ?= data/road-drone/val
benchmark: peer
	.venv-peer/bin/python -m benchmarks.speed $(PHOTOGRAPHS)

setup: .venv/.package

peer: .venv-peer/.peer

# The Ultralytics baseline's environment also imports .venv's packages, so that both run on the same torch, OpenVINO and ROS.
.venv-peer/.peer: benchmarks/requirements.txt .venv/.package
	$(BIN)/python -m venv --clear --without-pip .venv-peer
	cd .venv-peer/lib/*/site-packages && site_packages="$$(echo "$(CURDIR)"/.venv/lib/*/site-packages)" && \
		echo "import site; site.addsitedir('$$site_packages')" > project.pth && \
		ln -sf "$$site_packages"/ros_*.libs . && ln -sfn "$(CURDIR)/.venv/lib" ros_messages.libs
	.venv-peer/bin/python -m pip install --quiet --requirement benchmarks/requirements.txt
	.venv-peer/bin/python -m pip install --quiet --no-deps sahi==0.12.8  # it would add a second OpenCV
	touch $@

.venv/.package: setup.py package.xml requirements.txt requirements-flight.txt .venv/.ros
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

.venv/.ros: scripts/ros-requirements.txt scripts/build_messages.py
	@echo "Setting up .venv with ROS 2 and torch. This happens once, and takes a few minutes."
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --requirement scripts/ros-requirements.txt
	$(BIN)/python scripts/build_messages.py
	touch $@
