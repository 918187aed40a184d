"""The losses, in fp32, on sparse labels. None waits for the GPU, and each is 0 where nothing is labelled.

`error` is log predicted depth less log true depth, (N, H, W), and 0 outside the boolean `mask`.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from depthrig.learn.distributed import totals

ORDINAL_RATIO = 1.1
_ORDINAL_KNEE = 0.25


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    total, count = totals(values * mask, mask)
    return total / count.clamp(min=1)


def silog(error: Tensor, mask: Tensor) -> Tensor:
    """The report's loss, over all the batch's labels: 10 sqrt(var + 0.15 mean^2)."""
    first, second, count = totals(error, error.square(), mask)
    mean = first / count.clamp(min=1)
    variance = (second - first * mean) / (count - 1).clamp(min=1)
    return 10 * (variance + 0.15 * mean**2).clamp(min=1e-12).sqrt() * (count > 0)


def _steps(error: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Along x and y: the differences between neighbours, and where both are labelled."""
    return [
        (error.diff(dim=2), mask[:, :, 1:] & mask[:, :, :-1]),
        (error.diff(dim=1), mask[:, 1:] & mask[:, :-1]),
    ]


def _image_means(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)


def eigen(error: Tensor, mask: Tensor) -> Tensor:
    """Eigen and Fergus, for each image: mean d^2 - (mean d)^2 / 2 + the mean squared steps of d."""
    losses = _image_means(error.square(), mask) - _image_means(error, mask) ** 2 / 2
    for step, both in _steps(error, mask):
        losses = losses + _image_means(step.square(), both)
    return mean_where(losses, mask.flatten(1).any(1))


def gradient(error: Tensor, mask: Tensor, scales: int = 4) -> Tensor:
    """MegaDepth's L1 gradient term, as a mean over scales.

    Subsampling would leave few labelled neighbours, so a coarse cell takes the mean error of its labels.
    """
    weight, terms = mask.float(), []
    for scale in range(scales):
        if scale:
            error, weight = F.avg_pool2d(error, 2), F.avg_pool2d(weight, 2)
        cells = error / weight.clamp(min=1e-9)
        terms += [mean_where(step.abs(), both) for step, both in _steps(cells, weight > 0)]
    return torch.stack(terms).sum() / scales


def ordinal(log_predicted: Tensor, log_true: Tensor, usable: Tensor) -> Tensor:
    """MegaDepth's robust ranking loss on (N, 2, K) pairs, over those whose true depths clearly differ."""
    gap = log_true[:, 0] - log_true[:, 1]
    wrong = -gap.sign() * (log_predicted[:, 0] - log_predicted[:, 1])
    join = math.log1p(math.exp(_ORDINAL_KNEE)) - math.log1p(math.exp(math.sqrt(_ORDINAL_KNEE)))
    gentle = F.softplus(wrong.clamp(min=_ORDINAL_KNEE).sqrt()) + join
    losses = torch.where(wrong <= _ORDINAL_KNEE, F.softplus(wrong), gentle)
    return mean_where(losses, usable[:, None] & (gap.abs() > math.log(ORDINAL_RATIO)))


def chamfer(centres: Tensor, depths: Tensor, usable: Tensor) -> Tensor:
    """AdaBins's pull between (N, B) bin centres and (N, K) true depths: mean squared distance, both ways."""
    distances = (centres[:, :, None] - depths[:, None]).square()
    return mean_where(distances.amin(2).mean(1) + distances.amin(1).mean(1), usable)


def angular(normal: Tensor, concentration: Tensor, truth: Tensor) -> Tensor:
    """Bae et al.'s negative log-likelihood for each of (N, 3, K) normals."""
    sine = (torch.linalg.cross(normal, truth, dim=1).square().sum(1) + 1e-12).sqrt()
    angle = torch.atan2(sine, (normal * truth).sum(1))  # arccos has no gradient where the two agree
    return F.softplus(-math.pi * concentration) - concentration.square().log1p() + concentration * angle


def dot(normal: Tensor, truth: Tensor) -> Tensor:
    """Eigen and Fergus's loss for each of (N, 3, K) normals."""
    return -(normal * truth).sum(1)


def uncertain_pixels(concentration: Tensor, share: float = 0.4, focus: float = 0.7) -> Tensor:
    """Which of (N, K) randomly drawn pixels train a refiner: mostly the least certain, and a few of any."""
    count = concentration.shape[1]
    hardest = round(count * share * focus)
    chosen = torch.zeros_like(concentration, dtype=torch.bool)
    chosen.scatter_(1, concentration.topk(hardest, largest=False).indices, True)
    return chosen | ((~chosen).cumsum(1) <= round(count * share) - hardest)


def balanced(logits: Tensor, positive: Tensor, known: Tensor, hard_weight: float = 1.0) -> Tensor:
    """HED's cross-entropy for (N, S, H, W) maps, as a mean over them.

    Weighting each class by the other's share comes to the sum of the two classes' mean losses, times a
    constant that is left out here. DOOBNet multiplies a pixel's loss by hard_weight ^ sqrt(its error).
    """
    wrong = torch.where(positive[:, None], -logits, logits)
    losses = (F.softplus(wrong) * (math.log(hard_weight) * (F.logsigmoid(wrong) / 2).exp()).exp()).mean(1)
    return mean_where(losses, positive) + mean_where(losses, known & ~positive)


def orientation(vector: Tensor, angle: Tensor, edge: Tensor) -> Tensor:
    """DOOBNet's smooth L1 on the boundary, but between (N, 2, H, W) vectors, which have no seam at pi."""
    truth = torch.stack([angle.cos(), angle.sin()], dim=1)
    return mean_where(F.smooth_l1_loss(vector, truth, reduction="none").sum(1), edge)


def draw_labelled(mask: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
    """For K fractions in [0, 1), the flat positions (N, K) of labelled pixels; and which images have any."""
    running = mask.flatten(1).cumsum(1, dtype=torch.int32)
    counts = running[:, -1:]
    ranks = torch.minimum((fractions * counts).int() + 1, counts)
    return torch.searchsorted(running, ranks), counts[:, 0] > 0
