import pytest

from depthrig.sim.devices.loop import load_loop


@pytest.fixture(scope="session")
def loop_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("loop")


@pytest.fixture(scope="session")
def loop(loop_cache):
    return load_loop(loop_cache)
