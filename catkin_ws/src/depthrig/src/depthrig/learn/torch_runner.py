"""Running a checkpoint through PyTorch: on NVIDIA GPUs, and for validation while training."""

import numpy as np
import torch
from torch import Tensor

from depthrig.learn.network import Network, finish, mixed_precision


class TorchRunner:
    """With `replay`, a GPU gets the whole network as one recorded launch in place of a thousand."""

    def __init__(self, network: Network, device: torch.device, *, replay: bool = True) -> None:
        self.spec, self._device = network.spec, device
        self._network = network.to(device).eval()
        geometry = self.spec.geometry
        self._input = torch.zeros(1, geometry.height, geometry.width, 3, dtype=torch.uint8, device=device)
        self._graph = None
        if replay and device.type == "cuda":
            for parameter in network.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.to(
                        mixed_precision(device).fast_dtype, memory_format=torch.channels_last
                    )
            self._forward()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._maps = self._forward()

    def _forward(self) -> dict[str, Tensor]:
        with torch.no_grad():
            with mixed_precision(self._device):
                outputs = self._network(self._input)
            return finish(outputs, self.spec)

    def __call__(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        self._input.copy_(torch.from_numpy(rgb))
        if self._graph:
            self._graph.replay()
        maps = self._maps if self._graph else self._forward()
        return {name: value[0].contiguous().cpu().numpy() for name, value in maps.items()}
