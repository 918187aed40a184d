"""Running a checkpoint through PyTorch: on NVIDIA GPUs, and for validation while training."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from depthrig.learn.decoder import UpBlock
from depthrig.learn.encoder import MobileBlock
from depthrig.learn.network import Network, finish

# cuDNN keeps its plans for each thread apart, and takes seconds to make them again.
_THREAD = ThreadPoolExecutor(1)


def fold_norms(network: Network) -> None:
    for block in [module for module in network.modules() if isinstance(module, MobileBlock | UpBlock)]:
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                block.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                block.add_module(norm_name, nn.Identity())


class TorchRunner:
    """The network is already on the device. A GPU works in fp16, which is five times as exact as bf16.

    With `replay`, a GPU runs the network as one recorded launch, and it can no longer be trained.
    """

    def __init__(self, network: Network, device: torch.device, *, replay: bool = True) -> None:
        self.spec, self._network, self._gpu = network.spec, network.eval(), device.type == "cuda"
        geometry = self.spec.geometry
        self._input = torch.zeros(1, geometry.height, geometry.width, 3, dtype=torch.uint8, device=device)
        self._graph = None
        if replay and self._gpu:
            torch.backends.cudnn.benchmark = True
            fold_norms(network)
            for parameter in network.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.to(torch.float16, memory_format=torch.channels_last)
            self._forward()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._maps = self._forward()

    def __call__(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        return _THREAD.submit(self._run, rgb).result()

    def _run(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        self._input.copy_(torch.from_numpy(rgb))
        if self._graph:
            self._graph.replay()
        maps = self._maps if self._graph else self._forward()
        return {name: value[0].contiguous().cpu().numpy() for name, value in maps.items()}

    @torch.no_grad()
    def _forward(self) -> dict[str, Tensor]:
        with torch.autocast(self._input.device.type, torch.float16, self._gpu, cache_enabled=False):
            outputs = self._network(self._input)
        return finish(outputs, self.spec)
