import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.containers import engine as docker_engine
from tests.containers.engine import WHEELS, docker
from tests.containers.world import World
from tests.sandbox.conftest import box, used_state, user  # noqa: F401


@pytest.fixture(scope="session")
def engine():
    if not shutil.which("docker"):
        pytest.skip("Docker's client is not installed")
    if not os.environ.get("OWN_NAMESPACES"):
        if docker("version", check=False).returncode:
            pytest.skip("no Docker engine answers; as root, `make test-containers` starts one")
        yield
        return
    if not shutil.which("dockerd"):
        pytest.skip("dockerd is not installed, and there is no apt-get to fetch it with")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="engine-") as directory:
        patch.setenv("DOCKER_HOST", "unix:///run/docker.sock")
        patch.setenv("DOCKER_CONFIG", directory)
        process = docker_engine.start_engine(Path(directory))
        if isinstance(process, str):
            pytest.skip(f"the engine would not start: {process}")
        yield
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def wheels():
    if not WHEELS.is_dir():
        pytest.skip("`make test-containers` fetches the wheels that this needs")
    return WHEELS


@pytest.fixture(scope="session")
def base(engine):
    docker_engine.make_base()


@pytest.fixture(scope="session")
def images(base, wheels, tmp_path_factory):
    docker_engine.build_images(docker_engine.copy_of_checkout(tmp_path_factory.mktemp("context")))


@pytest.fixture
def world(images, tmp_path, keep):
    world = keep(World(tmp_path / "world"))
    world.start()
    return world
