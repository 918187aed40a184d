import pytest

from depthrig.sim.cities import write_drive


@pytest.fixture(scope="session")
def cities(tmp_path_factory):
    """Three simulated cities of 160 x 120 frames. Tests that change them take a copy."""
    root = tmp_path_factory.mktemp("cities")
    for seed, (city, frames) in enumerate({"alder": 12, "los-gatos": 12, "willow": 5}.items()):
        write_drive(root, city, seed, frames, scans=1, scale=0.125)
    return root


@pytest.fixture(scope="session")
def trained(cities, tmp_path_factory):
    """The folder of a short run with every head."""
    from recordings import run
    from toy_models import TRAIN

    out = tmp_path_factory.mktemp("trained")
    options = ["--steps", 40, "--learning-rate", 5e-3, "--normals", "--boundaries"]
    assert run("train", cities, "--out", out, *TRAIN, *options) == 0
    return out


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tiny tensors gain nothing from more, and spinning threads starve the other tests."""
    pytest.importorskip("torch").set_num_threads(1)
