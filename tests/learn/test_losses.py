"""Each loss against values worked out by hand or in plain Python, and the invariances that it claims."""

import math
import statistics

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.integrate import quad
from scipy.spatial.transform import Rotation

from depthrig.learn import losses
from depthrig.learn.heads import expected_angle
from depthrig.learn.network import Outputs
from depthrig.learn.objective import DRAWS, Objective
from depthrig.learn.recipe import Recipe

T = torch.tensor
ERROR = T([[[0.1, 0.3, 0.0], [-0.2, 0.0, 0.5]]])
MASK = T([[[True, True, False], [True, False, True]]])


def sparse(seed=0):
    generator = torch.Generator().manual_seed(seed)
    mask = torch.rand(2, 32, 48, generator=generator) < 0.1
    return torch.randn(2, 32, 48, generator=generator) * mask, mask


def test_silog():
    g = [0.1, 0.3, -0.2, 0.5]
    assert losses.silog(ERROR, MASK) == approx(10 * math.sqrt(statistics.variance(g) + 0.15 * 0.175**2))
    assert losses.silog(0.2 * MASK, MASK) == approx(10 * 0.2 * math.sqrt(0.15), rel=1e-4)


def test_eigen():
    # One labelled pair along x (0.1, 0.3) and one along y (0.1, -0.2).
    assert losses.eigen(ERROR, MASK) == approx(0.39 / 4 - 0.175**2 / 2 + 0.2**2 + 0.3**2)
    assert losses.eigen(0.4 * MASK, MASK) == approx(0.4**2 / 2)  # a wrong scale costs half
    assert losses.eigen(torch.cat([ERROR, 0 * ERROR]), torch.cat([MASK, MASK & False])) == losses.eigen(
        ERROR, MASK
    )


def test_gradient_reaches_across_the_gaps_of_sparse_labels():
    error = torch.zeros(1, 4, 4)
    error[0, 0, 0], error[0, 1, 1], error[0, 0, 3], error[0, 3, 0] = 0.1, 0.3, 0.7, -0.2
    assert losses.gradient(error, error != 0, scales=1) == 0
    assert losses.gradient(error, error != 0, scales=2) == approx((abs(0.7 - 0.2) + abs(-0.2 - 0.2)) / 2)


def test_gradient_ignores_scale_and_mirroring():
    error, mask = sparse()
    loss = losses.gradient(error, mask).item()
    assert loss > 0.1
    assert losses.gradient((error + math.log(3)) * mask, mask) == approx(loss, rel=1e-5)
    assert losses.gradient(error.flip(2), mask.flip(2)) == approx(loss, rel=1e-5)


def ordinal(predicted, truth):
    pairs = (T(depths, dtype=torch.float64).log().reshape(1, 2, -1) for depths in (predicted, truth))
    return losses.ordinal(*pairs, T([True])).item()


def test_ordinal():
    assert ordinal([8, 2], [30, 10]) == approx(math.log(1 + 1 / 4))
    join = math.log(1 + math.exp(0.25)) - math.log(1 + math.exp(0.5))
    assert ordinal([2, 8], [30, 10]) == approx(math.log(1 + math.exp(math.sqrt(math.log(4)))) + join)
    assert ordinal([2, 8], [10.5, 10]) == 0  # too close to call
    assert ordinal([1, math.exp(0.2499)], [2, 1]) == approx(ordinal([1, math.exp(0.2501)], [2, 1]), abs=2e-4)
    assert (
        ordinal([2, 8], [30, 10]) == approx(ordinal([6, 24], [70, 11])) == approx(ordinal([8, 2], [10, 30]))
    )


def test_chamfer():
    assert losses.chamfer(T([[1.0, 5.0]]), T([[2.0, 2.0, 8.0]]), T([True])) == approx(
        (1 + 9) / 2 + (1 + 1 + 9) / 3
    )


def tilted(angle):
    return T([math.sin(angle), 0, -math.cos(angle)], dtype=torch.float64).reshape(1, 3, 1)


@pytest.mark.parametrize("k", [0.3, 4.0, 50.0])
def test_angular_is_the_likelihood_of_a_density_on_the_sphere(k):
    def loss(angle):
        return losses.angular(tilted(0), T([[k]], dtype=torch.float64), tilted(angle)).item()

    assert loss(0.7) == approx(-math.log(k * k + 1) + math.log(1 + math.exp(-k * math.pi)) + k * 0.7)
    assert quad(lambda a: math.exp(-loss(a)) * math.sin(a), 0, math.pi)[0] == approx(1, rel=1e-4)
    mean = quad(lambda a: a * math.exp(-loss(a)) * math.sin(a), 0, math.pi)[0]
    assert expected_angle(T(k)) == approx(mean, rel=1e-4)


def test_normal_losses_ignore_a_common_rotation_and_have_gradients_at_the_truth():
    turn = T(Rotation.from_rotvec([0.3, -1, 2]).as_matrix())
    a, b, k = tilted(0.2), tilted(1.1), T([[3.0]])
    assert losses.dot(a, b).item() == approx(-math.cos(0.9)) == losses.dot(turn @ a, turn @ b).item()
    assert losses.angular(turn @ a, k, turn @ b).item() == approx(losses.angular(a, k, b).item())
    losses.angular(normal := a.clone().requires_grad_(), k, a).sum().backward()
    assert normal.grad.isfinite().all()


def test_refinement_takes_mostly_the_uncertain_pixels():
    concentration = torch.randperm(100, generator=torch.Generator().manual_seed(0))[None].float()
    chosen = concentration[losses.uncertain_pixels(concentration)]
    assert len(chosen) == 40 and (chosen < 28).sum() == 28 and chosen.max() > 70


def test_balanced_is_heds_loss_and_ignores_unknown_pixels():
    p = [0.9, 0.2, 0.4, 0.1, 0.99]
    logits = T(p).logit().reshape(1, 1, 1, 5)
    edge, known = T([[[1, 0, 0, 0, 0]]]).bool(), T([[[1, 1, 1, 1, 0]]]).bool()
    hed = -(3 / 4) * math.log(0.9) - (1 / 4) * sum(math.log(1 - q) for q in p[1:4])
    assert losses.balanced(logits, edge, known) == approx(hed / (1 * 3 / 4))
    doob = (
        -(4 ** math.sqrt(0.1)) * math.log(0.9) - sum(4 ** math.sqrt(q) * math.log(1 - q) for q in p[1:4]) / 3
    )
    assert losses.balanced(logits, edge, known, hard_weight=4) == approx(doob, rel=1e-5)
    more_background = (x[..., [0, 1, 2, 3, 1, 2, 3]] for x in (logits, edge, known))
    assert losses.balanced(*more_background) == approx(hed / (3 / 4))


def test_orientation_tells_front_from_back_and_has_no_seam():
    left, edge = T([-1.0, 0]).reshape(1, 2, 1, 1), T([[[True]]])
    for angle, loss in (math.pi, 0), (-math.pi, 0), (math.pi / 2, 1), (0, 1.5):
        assert losses.orientation(left, T([[[float(angle)]]]), edge) == approx(loss, abs=1e-6)


def test_draws_fall_evenly_on_labelled_pixels():
    _, mask = sparse()
    mask[1] = False
    count = int(mask.sum())
    positions, usable = losses.draw_labelled(mask, (torch.arange(count) + 0.5) / count)
    assert positions[0].tolist() == np.flatnonzero(mask[0]).tolist() and usable.tolist() == [True, False]


@pytest.mark.parametrize("normals", ["angular", "dot"])
def test_a_batch_with_no_labels_costs_nothing_and_moves_nothing(normals):
    recipe = Recipe(losses=("silog", "eigen", "gradient", "ordinal"), normals=normals, boundaries=True)
    shapes = [(2, 32, 32), (2, 8), (2, 4, 8, 8), (2, 1, 16, 16), (2, 5, 16, 16), (2, 2, 16, 16)]
    depth, centres, stage, *others = leaves = [torch.ones(shape, requires_grad=True) for shape in shapes]
    batch = {kind: torch.zeros(2, 32, 32, dtype=torch.uint8) for kind in ("depth", "far", "boundary")}
    batch["normal"] = torch.zeros(2, 32, 32, 3, dtype=torch.uint8)
    objective = Objective(recipe, torch.device("cpu"))
    terms = objective(Outputs(depth, centres, [stage, stage], *others), batch, torch.rand(DRAWS))
    sum(terms.values()).backward()
    assert len(terms) == 9 and all(term == 0 and term.dtype == torch.float32 for term in terms.values())
    assert all((leaf.grad == 0).all() for leaf in leaves)


def test_the_schedule_is_pytorchs_one_cycle():
    optimiser = torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-4, 50, final_div_factor=100)
    for step in range(50):
        group = optimiser.param_groups[0]
        assert Recipe().schedule(step, 50) == approx((group["lr"], group["betas"][0]))
        optimiser.step()
        cycle.step()
