"""A batch's stored labels and a network's outputs, to the named and weighted terms of the loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.formats.surfaces import decode_boundaries
from depthrig.learn import losses, sky
from depthrig.learn.decoder import resize
from depthrig.learn.heads import normal_and_concentration
from depthrig.learn.network import Outputs
from depthrig.learn.recipe import Recipe
from depthrig.learn.spec import MAX_DEPTH_M, MIN_DEPTH_M

DRAWS = 8192  # labelled pixels an image, for the terms that work on a sample
_CHAMFER_WEIGHT, _NORMAL_WEIGHT, _FAR_WEIGHT, _EDGE_WEIGHT, _ORIENTATION_WEIGHT = 0.1, 0.5, 0.3, 1.0, 0.5


class Objective:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.weights = recipe, recipe.depth_weights()
        meanings = decode_boundaries(np.arange(256, dtype=np.uint8))
        self._boundary_tables = [torch.from_numpy(table).to(device) for table in meanings]

    def __call__(self, outputs: Outputs, batch: dict[str, Tensor], fractions: Tensor) -> dict[str, Tensor]:
        """`fractions` are DRAWS random numbers in [0, 1), the same in every process."""
        terms = self._depth(outputs, batch["depth"].float() / DEPTH_UNITS_PER_M, fractions)
        if outputs.normals and outputs.far is not None:
            terms["normals"] = _NORMAL_WEIGHT * self._normals(outputs.normals, batch["normal"], fractions)
            logits = resize(outputs.far, batch["far"].shape[1:])
            terms["far"] = _FAR_WEIGHT * losses.balanced(
                logits, batch["far"] == sky.FAR, batch["far"] != sky.UNKNOWN
            )
        if outputs.edges is not None and outputs.orientation is not None:
            codes = batch["boundary"].int()
            known, edge, angle = (table[codes] for table in self._boundary_tables)
            logits, vector = (resize(maps, codes.shape[1:]) for maps in (outputs.edges, outputs.orientation))
            terms["edges"] = _EDGE_WEIGHT * losses.balanced(logits, edge, known, self.recipe.hard_weight)
            terms["orientation"] = _ORIENTATION_WEIGHT * losses.orientation(vector, angle, edge)
        return terms

    def _depth(self, outputs: Outputs, truth: Tensor, fractions: Tensor) -> dict[str, Tensor]:
        mask = (truth > MIN_DEPTH_M) & (truth < MAX_DEPTH_M)
        log_predicted, log_true = (depth.clamp(min=MIN_DEPTH_M).log() for depth in (outputs.depth, truth))
        error = (log_predicted - log_true) * mask
        dense = {"silog": losses.silog, "eigen": losses.eigen, "gradient": losses.gradient}
        terms = {
            name: weight * dense[name](error, mask) for name, weight in self.weights.items() if name in dense
        }
        if "ordinal" in self.weights or outputs.centres is not None:
            positions, usable = losses.draw_labelled(mask, fractions)
            if "ordinal" in self.weights:
                predicted, true = (
                    x.flatten(1).gather(1, positions).unflatten(1, (2, -1)) for x in (log_predicted, log_true)
                )
                terms["ordinal"] = self.weights["ordinal"] * losses.ordinal(predicted, true, usable)
            if outputs.centres is not None:
                depths = truth.flatten(1).gather(1, positions)
                terms["chamfer"] = _CHAMFER_WEIGHT * losses.chamfer(outputs.centres, depths, usable)
        return terms

    def _normals(self, stages: list[Tensor], stored: Tensor, fractions: Tensor) -> Tensor:
        height, width = stored.shape[1:3]
        positions, usable = losses.draw_labelled(stored.amax(3) > 0, fractions)
        bgr = stored.flatten(1, 2).gather(1, positions[..., None].expand(-1, -1, 3))
        truth = F.normalize(bgr.flip(2).mT / 127.5 - 1, dim=1)
        grid = (
            torch.stack([positions % width / (width - 1), positions // width / (height - 1)], dim=-1) * 2 - 1
        )
        chosen, terms = usable[:, None].expand_as(positions), []
        for stage in stages:
            raw = F.grid_sample(stage, grid[:, None], align_corners=True)[:, :, 0]
            normal, concentration = normal_and_concentration(raw)
            if self.recipe.normals == "dot":
                terms.append(losses.mean_where(losses.dot(normal, truth), chosen))
            else:
                terms.append(losses.mean_where(losses.angular(normal, concentration, truth), chosen))
                chosen = usable[:, None] & losses.uncertain_pixels(concentration.detach())
        return torch.stack(terms).mean()
