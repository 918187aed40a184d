"""Tiny models for the tests of learning."""

from dataclasses import replace

import torch

from depthrig.learn.network import Network
from depthrig.learn.spec import Geometry, Spec

TRAIN = ["--preset", "light", "--encoder", "none", "--size", "96x64", "--batch", "4"]


def network(geometry=Geometry(96, 64, 110.0), preset="light", **spec):  # noqa: B008
    """Random weights, with batch norms that keep the signal alive, passed off as trained."""
    torch.manual_seed(0)
    model = Network(replace(Spec(preset, "efficientnet_lite0", geometry, steps=1), **spec))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randint(0, 256, (2, geometry.height, geometry.width, 3), dtype=torch.uint8))
    return model.eval()
