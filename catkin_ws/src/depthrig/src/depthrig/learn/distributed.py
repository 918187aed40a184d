"""What makes several processes under `torchrun` compute exactly what one would."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if several:
            dist.destroy_process_group()


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def from_each(value: Any) -> list[Any]:
    """Every process's value, by rank."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, part: Tensor) -> Tensor:
        whole = part.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Total.apply(gradient)


def totals(*parts: Tensor) -> Tensor:
    """Each tensor's sum over the whole batch, wherever its images are; gradients flow back to them."""
    sums = torch.stack([part.sum(dtype=torch.float32) for part in parts])
    return _Total.apply(sums) if dist.is_initialized() else sums


class SharedBatchNorm(nn.BatchNorm2d):
    """Batch norm over every process's images. PyTorch's own, SyncBatchNorm, needs GPUs."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.running_mean is None or self.running_var is None:
            return super().forward(x)
        count = x.numel() // x.shape[1] * dist.get_world_size()
        mean = _Total.apply(x.sum((0, 2, 3))) / count
        centred = x - mean[:, None, None]
        variance = _Total.apply(centred.square().sum((0, 2, 3))) / count
        self.num_batches_tracked = (self.num_batches_tracked or torch.tensor(0)) + 1
        self.running_mean.lerp_(mean.detach(), self.momentum or 0)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum or 0)
        return (
            centred * (self.weight * (variance + self.eps).rsqrt())[:, None, None] + self.bias[:, None, None]
        )


def shared(network: nn.Module, device: torch.device) -> nn.Module:
    """The network with its batch statistics and its gradients shared among the processes."""
    if not dist.is_initialized():
        return network
    if device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.__class__ = SharedBatchNorm
    return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)
