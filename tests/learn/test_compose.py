"""The `infer` profile under a real engine: the car's image, which has no PyTorch, runs a model."""

import pytest

import toy_models
from depthrig.learn.export import export
from docker_harness import Compose, require_docker
from harness import free_port, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]


def test_the_node_runs_beside_collection(tmp_path):
    require_docker()
    (model := tmp_path / "runs" / "my light").mkdir(parents=True)
    export(toy_models.network(simulated=True), model / "model.onnx")
    variables = {
        "COMPOSE_FILE": "docker-compose.yml:docker/simulate.yml",
        "ROS_PORT": free_port(),
        "PAGE_PORT": 0,
    }
    with Compose(
        tmp_path, "depthrig-infer", MODEL="runs/my light", COMPOSE_PROFILES="infer", **variables
    ) as compose:
        compose("up", "--detach", "--build", CITY="alder")
        wait_for(lambda: "pixelbins: predicting" in compose("logs", "infer"), "the node", 180)
        assert "torch" not in compose("exec", "-T", "infer", "pip", "list")
        wait_for(lambda: any(tmp_path.glob("demo/data/alder/*_depth.png")), "pairs", 120)
