"""A network with its optimiser: one step at a time, and the state from which the next step follows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from depthrig.learn.decoder import UpBlock
from depthrig.learn.distributed import shared
from depthrig.learn.encoder import MobileBlock
from depthrig.learn.heads import PixelBins
from depthrig.learn.loader import Batch
from depthrig.learn.network import Network, mixed_precision
from depthrig.learn.objective import DRAWS, Objective
from depthrig.learn.recipe import RANDOM_ENCODER, Recipe

Tensors = dict[str, Tensor]


class Trainer:
    def __init__(
        self, network: Network, recipe: Recipe, steps: int, device: torch.device, *, compiled: bool = False
    ) -> None:
        self.recipe, self.steps, self.device, self.step = recipe, steps, device, 0
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._shared = shared(network, device)
        if compiled:
            # Block by block: the encoder repeats a few shapes, and each is compiled only once.
            torch._dynamo.config.recompile_limit = 64
            for module in network.modules():
                if isinstance(module, MobileBlock | UpBlock | PixelBins):
                    module.compile(dynamic=False)
        groups: dict[bool, list[Tensor]] = {True: [], False: []}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                groups[name.startswith("encoder.")].append(parameter)
        encoder_share = 1.0 if recipe.encoder == RANDOM_ENCODER else 0.1
        self._optimiser = torch.optim.AdamW(
            [{"params": groups[True], "share": encoder_share}, {"params": groups[False], "share": 1.0}],
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        narrow = mixed_precision(device).fast_dtype == torch.float16
        self._scaler = torch.amp.GradScaler(device.type, enabled=narrow)
        self._objective = Objective(recipe, device)
        self._recording: Callable[[Tensors], Tensors] | None = None

    def advance(self, batch: Batch) -> Tensors:
        """Take one step, and return the terms of its loss without waiting for them."""
        rate, beta = self.recipe.schedule(self.step, self.steps)
        for group in self._optimiser.param_groups:
            group.update(lr=rate * group["share"], betas=(beta, 0.999))
        if not self.network.training:
            self._shared.train()
        tensors = {kind: torch.from_numpy(values) for kind, values in batch.items()}
        if self.device.type == "cuda":
            tensors = {
                kind: value.pin_memory().to(self.device, non_blocking=True) for kind, value in tensors.items()
            }
            # Launching a step's thousands of kernels takes longer than running them, so record it once.
            if self._recording is None and self._shared is self.network:
                self._recording = self._record(tensors)
        torch.manual_seed(hash((self.recipe.seed, self.step)) % 2**32)
        terms = self._recording(tensors) if self._recording else self._gradients(tensors)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.step += 1
        return terms

    def _gradients(self, tensors: Tensors) -> Tensors:
        fractions = torch.rand(DRAWS, device=self.device)
        with mixed_precision(self.device):
            outputs = self._shared(tensors["image"])
        terms = self._objective(outputs, tensors, fractions)
        self._optimiser.zero_grad()
        self._scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        return {name: value.detach() for name, value in terms.items()}

    def _record(self, inputs: Tensors) -> Callable[[Tensors], Tensors]:
        """`_gradients` as a CUDA graph. The rehearsals that come first must leave no trace in the norms."""
        buffers = [(buffer, buffer.clone()) for buffer in self.network.buffers()]
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(2):
                self._gradients(inputs)
        self._optimiser.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            terms = self._gradients(inputs)
        for buffer, before in buffers:
            buffer.copy_(before)

        def replay(tensors: Tensors) -> Tensors:
            for kind, value in tensors.items():
                inputs[kind].copy_(value)
            graph.replay()
            return {name: value.clone() for name, value in terms.items()}

        return replay

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "network": self.network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
