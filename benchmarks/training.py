"""Pairs a second out of the loader and, on a GPU, images a second in training beside plain PyTorch.

python benchmarks/training.py DATA
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from depthrig.learn.frames import find_frames, fit_geometry
from depthrig.learn.loader import Batch, Loader
from depthrig.learn.network import Network, choose_device
from depthrig.learn.recipe import Recipe
from depthrig.learn.spec import MAX_DEPTH_M, Spec
from depthrig.learn.trainer import Trainer
from plain_pixelbins import PlainPixelBins

BATCH, WARM_STEPS, STEPS = 16, 5, 30


def plain_step(network: Network, device: torch.device) -> Callable[[Batch], None]:
    model = PlainPixelBins(network).to(device).train()
    optimiser, scaler = torch.optim.AdamW(model.parameters(), 2e-4), torch.amp.GradScaler()

    def step(batch: Batch) -> None:
        image = model.normalise(torch.from_numpy(batch["image"]).to(device))
        truth = torch.from_numpy(batch["depth"]).to(device).float() / 256
        optimiser.zero_grad()
        with torch.autocast("cuda"):
            mask = (truth > 0) & (truth < MAX_DEPTH_M)
            error = model(image)[mask].log() - truth[mask].log()
            loss = 10 * (error.var() + 0.15 * error.mean() ** 2).sqrt()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()

    return step


def time_training(name: str, step: Callable[[Batch], object], batches: Iterator[Batch]) -> float:
    marks = []
    torch.cuda.reset_peak_memory_stats()
    for count in WARM_STEPS, STEPS:
        start = time.perf_counter()
        for _ in range(count):
            step(next(batches))
        torch.cuda.synchronize()
        marks.append(time.perf_counter() - start)
    rate, memory = BATCH * STEPS / marks[1], torch.cuda.max_memory_allocated() / 2**30
    print(
        f"{name:<28}{rate:7.1f} images/s{memory:6.1f} GiB, after {marks[0]:.0f} s of warming up", flush=True
    )
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset at paper geometry")
    frames = find_frames(parser.parse_args().data)
    geometry = fit_geometry(frames, 704, 352)
    loader = Loader(frames, geometry, ["depth"], BATCH, seed=0)
    start = time.perf_counter()
    count = sum(len(batch["image"]) for batch in loader.batches(range(100)))
    print(f"{'loader':<28}{count / (time.perf_counter() - start):7.1f} pairs/s")
    if not torch.cuda.is_available():
        print("There is no GPU, so training was not timed.")
        return
    device, spec = choose_device("cuda"), Spec("pixelbins", "tf_efficientnet_b5", geometry)
    print(torch.cuda.get_device_name(device))
    torch.backends.cudnn.benchmark = True  # as in any long run, and for the baseline too
    batches = loader.batches(range(1000))
    plain = time_training("plain mixed precision", plain_step(Network(spec), device), batches)
    for name, compiled in ("depthrig --no-compile", False), ("depthrig", True):
        rate = time_training(
            name, Trainer(Network(spec), Recipe(), 1000, device, compiled=compiled).advance, batches
        )
        print(f"{'':<28}{rate / plain:7.2f} times plain")


if __name__ == "__main__":
    main()
