"""One 704 x 352 photograph to depth: the published model and the light one, beside plain ways to run them.

    python benchmarks/inference.py KITTI_IMAGE... [--checkpoint FILE] [--device cuda]

Without a checkpoint the weights are random, with their batch norms fitted to the photographs. Contestants
take turns, so that a busy machine slows them alike.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from depthrig.formats.png import read_image
from depthrig.learn.checkpoint import load_checkpoint, save_checkpoint
from depthrig.learn.network import Network, choose_device
from depthrig.learn.runtime import open_model
from depthrig.learn.spec import CHECKPOINT_NAME, EXPORT_NAME, Geometry, Spec
from plain_pixelbins import PlainPixelBins

GEOMETRY = Geometry(704, 352, 721.5)
Contestant = Callable[[np.ndarray], np.ndarray]


def as_rgb(images: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.stack(images)[..., ::-1].copy())


def random_network(spec: Spec, images: list[np.ndarray]) -> Network:
    network = Network(spec)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(as_rgb(images))
    return network.eval()


def product(network: Network, folder: Path, device: str) -> Contestant:
    folder.mkdir()
    if device == "cuda":
        save_checkpoint(folder / CHECKPOINT_NAME, network)
    else:
        from depthrig.learn.export import export

        export(network, folder / EXPORT_NAME)
    predictor = open_model(folder, device)
    return lambda bgr: predictor(bgr)["depth"]


def plain_pytorch(network: Network, device: torch.device, *, mixed: bool) -> Contestant:
    model = PlainPixelBins(copy.deepcopy(network)).to(device)

    def run(bgr: np.ndarray) -> np.ndarray:
        with torch.autocast(device.type, enabled=mixed):
            return model(model.normalise(as_rgb([bgr]).to(device)))[0].float().cpu().numpy()

    return run


def plain_export(network: Network, folder: Path) -> Contestant:
    from depthrig.formats.openvino import import_openvino
    from depthrig.learn.export import to_onnx

    model, path = PlainPixelBins(network), folder / "plain.onnx"
    path.write_bytes(to_onnx(model, torch.zeros(1, 3, 352, 704), ["depth"]).SerializeToString())
    compiled = import_openvino().Core().compile_model(path, "CPU")
    print("OpenVINO's precision:", compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
    return lambda bgr: compiled(model.normalise(as_rgb([bgr])).numpy())[0][0]


def race(contestants: dict[str, Contestant], images: list[np.ndarray], rounds: int, *, compare: bool) -> None:
    depths = {name: np.stack([run(image) for image in images]) for name, run in contestants.items()}
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(rounds):
        for name, run in contestants.items():
            time.sleep(0.03)  # lets the last one's threads stop spinning
            start = time.perf_counter()
            run(images[turn % len(images)])
            times[name].append(1000 * (time.perf_counter() - start))
    first, ours = next(iter(depths.values())), np.median(list(times.values())[-1])
    for name, taken in times.items():
        line = f"{name:<32}{np.median(taken):7.1f} ms (least {min(taken):.1f})"
        difference = 100 * np.abs(depths[name] / first - 1).mean()
        print(
            line + f"{np.median(taken) / ours:6.2f} x ours, depth {difference:.2f} % from the first" * compare
        )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, nargs="+", help="photographs of at least 704 x 352")
    parser.add_argument("--checkpoint", type=Path, help="weights of the pixelbins preset")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    images = [read_image(path)[-352:, :704].copy() for path in args.images]
    device = choose_device(args.device)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    published = Spec("pixelbins", "tf_efficientnet_b5", geometry=GEOMETRY, steps=None)
    network = load_checkpoint(args.checkpoint) if args.checkpoint else random_network(published, images)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        contestants = {"plain PyTorch": plain_pytorch(network, device, mixed=False)}
        if args.device == "cuda":
            contestants["plain PyTorch, mixed precision"] = plain_pytorch(network, device, mixed=True)
        else:
            contestants["plain export to OpenVINO"] = plain_export(network, folder)
        race(
            contestants | {"depthrig": product(network, folder / "ours", args.device)},
            images,
            args.rounds,
            compare=True,
        )
        light = {}
        for name, normals in ("light", None), ("light, all heads", "angular"):
            spec = Spec(
                "light",
                "efficientnet_lite0",
                normals=normals,
                boundaries=bool(normals),
                geometry=GEOMETRY,
                steps=None,
            )
            light[name] = product(random_network(spec, images), folder / name, args.device)
        race(light, images, args.rounds, compare=False)


if __name__ == "__main__":
    main()
