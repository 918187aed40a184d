"""The report's study: train on one city, then two, and so on, and plot test error against data."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import write_atomic
from depthrig.learn.distributed import rank_and_world
from depthrig.learn.frames import NO_TEST_CITY, Frame, choose_cities
from depthrig.learn.metrics import METRICS
from depthrig.learn.recipe import Recipe
from depthrig.learn.training import Machine, Run


def run_study(frames: list[Frame], out: Path, recipe: Recipe, machine: Machine) -> list[dict[str, Any]]:
    cities, test_city = choose_cities(frames, list(recipe.cities), recipe.test_city)
    if test_city == NO_TEST_CITY:
        raise DepthrigError("the study needs a test city apart from its training cities")
    points, simulated = [], False
    for count in range(1, len(cities) + 1):
        subset = replace(recipe, cities=tuple(cities[:count]), test_city=test_city)
        result = Run(frames, out / f"cities-{count}", subset, machine).complete()
        if not result["test"]["frames"]:
            raise DepthrigError(f"the test city, {test_city}, has no labels")
        simulated |= result["simulated"]
        points.append(
            {
                "cities": cities[:count],
                "pairs": result["pairs"],
                **{name: result["test"][name] for name in METRICS},
            }
        )
    if rank_and_world()[0] == 0:
        write_atomic(out / "study.json", json.dumps(points, indent=1))
        _plot(points, f"Error in {test_city}" + " (simulated)" * simulated).savefig(out / "study.png")
    return points


def _plot(points: list[dict[str, Any]], title: str) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    pairs = [point["pairs"] for point in points]
    for index, (name, label) in enumerate({"abs_rel": "AbsRel", "rmse": "RMSE (m)", "d1": "d1"}.items(), 1):
        axes = figure.add_subplot(1, 3, index, xlabel="training pairs", ylabel=label)
        axes.plot(pairs, [point[name] for point in points], marker="o")
        axes.margins(0.15)
        axes.grid(alpha=0.3)
        for point in points:
            axes.annotate(
                f"+{point['cities'][-1]}", (point["pairs"], point[name]), (4, 4), textcoords="offset points"
            )
    return figure
