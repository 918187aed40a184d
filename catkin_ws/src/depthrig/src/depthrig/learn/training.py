"""A training run, from a folder of pairs to an exported model. Run it again and it carries on."""

import io
import json
import logging
import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import write_atomic
from depthrig.learn import evaluation
from depthrig.learn.checkpoint import initial_network, load_checkpoint, read_tensors, save_checkpoint
from depthrig.learn.distributed import from_each, rank_and_world
from depthrig.learn.export import export
from depthrig.learn.frames import Frame, Split, choose_cities, fit_geometry, split_frames
from depthrig.learn.loader import Loader, taught_rows
from depthrig.learn.metrics import METRICS, PROTOCOLS
from depthrig.learn.network import Network
from depthrig.learn.recipe import Recipe
from depthrig.learn.runtime import Predictor
from depthrig.learn.spec import CHECKPOINT_NAME, EXPORT_NAME, Spec
from depthrig.learn.torch_runner import TorchRunner
from depthrig.learn.trainer import Trainer

STATE_NAME, RESULT_NAME = "state.pt", "result.json"
_LOG_STEPS, _VALIDATION_STEPS, _VALIDATION_FRAMES, _PICTURES, _LONG_STEPS = 20, 500, 500, 4, 5000


@dataclass(frozen=True)
class Machine:
    """How a run is carried out. These may change when it is resumed."""

    device: torch.device
    workers: int = 0
    save_seconds: float = 300
    compiled: bool | None = None  # by default on a GPU, for a run long enough to repay the wait


class Run:
    """`frames` are split by city, unless `listed` already says which of them serve for what."""

    def __init__(
        self, frames: list[Frame], out: Path, recipe: Recipe, machine: Machine, listed: Split | None = None
    ) -> None:
        self.out, self.recipe, self.machine = out, recipe, machine
        self.rank, self.world = rank_and_world()
        if recipe.batch % self.world:
            raise DepthrigError(f"a batch of {recipe.batch} cannot be shared among {self.world} processes")
        state = read_tensors(out / STATE_NAME) if (out / STATE_NAME).exists() else None
        network = self._resume(frames, state) if state else self._begin(frames, listed)
        self.loader = Loader(
            self.split["train"], network.spec.geometry, recipe.label_kinds(), recipe.batch, recipe.seed
        )
        steps = self.record.setdefault("steps", recipe.steps or recipe.epochs * self.loader.steps_per_epoch)
        torch.backends.cudnn.benchmark = steps >= _LONG_STEPS  # trying out its kernels takes a minute
        compiled = machine.compiled
        if compiled is None:
            compiled = machine.device.type == "cuda" and steps >= _LONG_STEPS
        self.trainer = Trainer(network, recipe, steps, machine.device, compiled=compiled)
        if state:
            self.trainer.restore(state["trainer"])

    def _begin(self, frames: list[Frame], listed: Split | None) -> Network:
        recipe = self.recipe
        if taken := [name for name in (CHECKPOINT_NAME, EXPORT_NAME) if (self.out / name).exists()]:
            raise DepthrigError(f"{self.out} already holds a {taken[0]}; choose another --out")
        self.split = listed or split_frames(
            frames, *choose_cities(frames, list(recipe.cities), recipe.test_city), recipe.validation
        )
        train = self.split["train"]
        for kind in recipe.label_kinds():
            if not any(kind in frame.paths for frame in train):
                raise DepthrigError(f"no training frame has {kind} labels; run `depthrig label --surfaces`")
        self.record: dict[str, Any] = {
            "recipe": asdict(recipe),
            "split": {part: [frame.key for frame in chosen] for part, chosen in self.split.items()},
            "best": math.inf,
            "labelled": False,
        }
        geometry = fit_geometry(train, *recipe.size)
        torch.manual_seed(recipe.seed)
        network = initial_network(recipe, geometry, any(frame.simulated for frame in train))
        network.spec = replace(network.spec, taught_rows=taught_rows(train, geometry))
        return network

    def _resume(self, frames: list[Frame], state: dict[str, Any]) -> Network:
        """Keep to the frames that the run began with, whatever has been collected since."""
        self.record = state["record"]
        for name, value in asdict(self.recipe).items():
            if (before := self.record["recipe"].get(name)) != value:
                raise DepthrigError(
                    f"{self.out} holds a run with {name} {before}, not {value}; repeat its options to "
                    "resume it, or choose another --out"
                )
        by_key = {frame.key: frame for frame in frames}
        keys = self.record["split"]
        self.split = {part: [by_key[key] for key in keys[part] if key in by_key] for part in keys}
        if not self.split["train"]:
            raise DepthrigError(f"{self.out} holds a run on other data; choose another --out")
        if gone := sum(len(keys[part]) - len(self.split[part]) for part in keys):
            logging.warning("%d of the run's frames are gone, so it will not repeat the same batches", gone)
        return Network(Spec.from_json(state["spec"]))

    def describe(self) -> str:
        parts = [
            f"{part} {len(chosen):,} pairs"
            + (f" ({', '.join(dict.fromkeys(f.city for f in chosen))})" if chosen else "")
            for part, chosen in self.split.items()
        ]
        return f"{self.recipe.preset} on {self.machine.device}, {self.trainer.steps:,} steps: " + "; ".join(
            parts
        )

    def complete(self) -> dict[str, Any]:
        """Train to the last step, export the model that validated best, and score it on the test frames."""
        self.out.mkdir(parents=True, exist_ok=True)
        if self.rank == 0:
            tqdm.write(self.describe())
        if self.trainer.step < self.trainer.steps:
            self._train()
        from_each(None)  # wait until the first process has saved
        if not self.record["labelled"]:
            raise DepthrigError("no training frame had a depth label under 80 m, so nothing was learnt")
        best = load_checkpoint(self.out / CHECKPOINT_NAME)
        if self.rank == 0:
            export(best, self.out / EXPORT_NAME)
        result = {
            "recipe": self.record["recipe"],
            "pairs": len(self.split["train"]),
            "steps": best.spec.steps,
        }
        result |= {"simulated": best.spec.simulated, "validation": self.record.get("validation")}
        result["test"] = (
            self._score(self._cases(best.to(self.machine.device), self.split["test"]))
            if self.split["test"]
            else None
        )
        if self.rank == 0:
            write_atomic(self.out / RESULT_NAME, json.dumps(result, indent=1))
        return result

    def _train(self) -> None:
        trainer, first = self.trainer, self.rank == 0
        self._save()
        board = SummaryWriter(str(self.out / "logs"), purge_step=trainer.step + 1) if first else None
        every = self.loader.steps_per_epoch * math.ceil(_VALIDATION_STEPS / self.loader.steps_per_epoch)
        batches = self.loader.batches(
            range(trainer.step, trainer.steps), self.rank, self.world, self.machine.workers
        )
        bar = tqdm(
            desc="training",
            total=trainer.steps,
            initial=trainer.step,
            unit="step",
            disable=not first,
            mininterval=1,
        )
        recent: list[dict[str, Tensor]] = []
        with bar, _stop_requests() as stop:
            for batch in batches:
                recent.append(trainer.advance(batch))
                bar.update()
                validate = trainer.step % every == 0 or trainer.step == trainer.steps
                save = (
                    validate or bool(stop) or time.monotonic() - self._saved_at >= self.machine.save_seconds
                )
                if save or len(recent) == _LOG_STEPS:
                    bar.set_postfix(loss=f"{self._log(board, recent):.3f}", refresh=False)
                    recent = []
                if validate and self.record["labelled"]:
                    self._validate(board)
                if save:
                    self._save()
                if stop:
                    break
        if board:
            board.close()
        if stop:
            raise KeyboardInterrupt

    def _log(self, board: SummaryWriter | None, recent: list[dict[str, Tensor]]) -> float:
        step = self.trainer.step
        means = {name: torch.stack([terms[name] for terms in recent]).mean().item() for name in recent[0]}
        loss = sum(means.values())
        if not math.isfinite(loss):
            raise DepthrigError(
                f"the loss is {loss} at step {step}; start again with a lower --learning-rate"
            )
        self.record["labelled"] |= any(means.get(name) for name in ("silog", "eigen"))
        if board:
            for name, value in {"total": loss, **means}.items():
                board.add_scalar(f"loss/{name}", value, step)
            board.add_scalar("learning_rate", self.recipe.schedule(step - 1, self.trainer.steps)[0], step)
        return loss

    def _validate(self, board: SummaryWriter | None) -> None:
        network, step, frames = self.trainer.network, self.trainer.step, self.split["val"]
        cases = self._cases(network, frames[:: 1 + len(frames) // _VALIDATION_FRAMES])
        shown = self._cases(network, frames or self.split["train"])
        with torch.compiler.set_stance("force_eager"):
            summary = self._score(cases)
            if board:
                for index, case in enumerate(shown[:: math.ceil(len(shown) / _PICTURES)]):
                    with suppress(DepthrigError, OSError):  # loading or scoring names the frame
                        pixels = np.flip(evaluation.picture(case), 2)
                        board.add_image(f"frame/{index}", pixels, step, dataformats="HWC")
        if board and summary["frames"]:
            tqdm.write(f"step {step}: validation AbsRel {summary['abs_rel']:.4f}, d1 {summary['d1']:.4f}")
            for name in METRICS:
                board.add_scalar(f"validation/{name}", summary[name], step)
            for part in summary.keys() & {"normals", "uncertainty", "boundaries"}:
                for name, value in summary[part].items():
                    board.add_scalar(f"{part}/{name}", value, step)
        if summary.get("abs_rel", math.inf) <= self.record["best"]:
            self.record.update(best=summary.get("abs_rel", math.inf), validation=summary)
            threshold = summary.get("boundaries", {}).get("threshold", 0.5)
            network.spec = replace(network.spec, steps=step, boundary_threshold=threshold)
            if self.rank == 0:
                save_checkpoint(self.out / CHECKPOINT_NAME, network)

    def _cases(self, network: Network, frames: list[Frame]) -> list[evaluation.Case]:
        return evaluation.model_cases(
            Predictor(TorchRunner(network, self.machine.device, replay=False)), frames
        )

    def _score(self, cases: list[evaluation.Case]) -> dict[str, Any]:
        kitti = all(case.city.startswith("kitti-") for case in cases)
        protocol = "kitti-garg" if kitti else "todd"
        mine = evaluation.score_cases(
            cases[self.rank :: self.world], PROTOCOLS[protocol], progress=self.rank == 0, strict=False
        )
        scores = evaluation.Scores()
        for part in from_each(mine):
            scores.add(part)
        return {"protocol": protocol, **scores.summary()}

    def _save(self) -> None:
        if self.rank == 0:
            buffer = io.BytesIO()
            spec = self.trainer.network.spec.to_json()
            torch.save({"record": self.record, "spec": spec, "trainer": self.trainer.state()}, buffer)
            write_atomic(self.out / STATE_NAME, buffer.getvalue())
        self._saved_at = time.monotonic()


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Note the first Ctrl-C or SIGTERM, so that the step in hand is finished and saved. A second one acts."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, before[number])

    before: dict[int, Any] = {
        number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
