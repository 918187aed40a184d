"""The baseline of the training and inference benchmarks: PixelBins, written the way that it is described."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depthrig.learn.decoder import resize
from depthrig.learn.network import Network
from depthrig.learn.spec import MAX_DEPTH_M, MIN_DEPTH_M


class PlainPixelBins(nn.Module):
    """Shares a network's weights. Takes a normalised (N, 3, H, W) image."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def normalise(self, rgb: Tensor) -> Tensor:
        return ((rgb.permute(0, 3, 1, 2) / 255 - self.network.mean) / self.network.deviation).contiguous()

    def forward(self, image: Tensor) -> Tensor:
        decoder, head = self.network.decoder, self.network.depth
        x, skips = self.network.encoder(image)
        x = decoder.entry(x)
        for block, skip in zip(decoder.blocks, reversed(skips), strict=True):
            x = torch.cat([resize(x, skip.shape[2:]), skip], dim=1)
            x = F.leaky_relu(block.bn2(block.conv2(F.leaky_relu(block.bn1(block.conv1(x))))))
        x = decoder.exit(x)
        widths = head.widths(x).relu() + 1e-6
        widths = (MAX_DEPTH_M - MIN_DEPTH_M) * widths / widths.sum(1, keepdim=True)
        edges = F.pad(widths, (0, 0, 0, 0, 0, 1), value=MIN_DEPTH_M).cumsum(1)
        depth = (head.weights(x).softmax(1) * (edges[:, :-1] + edges[:, 1:]) / 2).sum(1, keepdim=True)
        return resize(depth, image.shape[2:])[:, 0]
