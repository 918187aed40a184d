"""Which losses and heads help: the light preset, trained in each way on simulated cities, in an unseen one.

    python benchmarks/comparison.py FOLDER

Makes the cities, trains every variant with the same frames, steps and seed, and prints a Markdown table.
Run it again after an interruption and it carries on. It is meant for a GPU.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from depthrig.sim.cities import write_drive

CITIES, TEST_CITY = ("alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple"), "willow"
DRIVE_FRAMES, TEST_DRIVES, TEST_SCANS = 40, 5, 60
VARIANTS = {
    "depth alone": "",
    "depth alone, another seed": "--seed 1",
    "AdaBins head": "--preset light-adabins",
    "Eigen and Fergus's loss instead": "--loss eigen",
    "+ multi-scale gradient": "--loss silog gradient",
    "+ ordinal": "--loss silog ordinal",
    "+ normals, dot product": "--normals dot",
    "+ normals, angular": "--normals angular",
    "+ boundaries, HED": "--boundaries --hard-weight 1",
    "+ boundaries, DOOBNet's weight": "--boundaries --hard-weight 4",
    "+ both heads": "--normals angular --boundaries",
}
COLUMNS = {
    "AbsRel": "abs_rel",
    "d1": "d1",
    "si-RMSE": "si_rmse",
    "SDR": "sdr",
    "Mean angle": "normals.mean_deg",
    "Under 11.25°": "normals.under_11.25",
    "Rank correlation": "uncertainty.spearman",
    "Boundary F": "boundaries.f_score",
    "Orientation": "boundaries.orientation",
}


def make_cities(data: Path, drives: int) -> None:
    jobs = [(TEST_CITY, TEST_SCANS)] * TEST_DRIVES + [(city, 9) for city in CITIES for _ in range(drives)]
    partial = data.with_name("unfinished")
    write_drive(partial, CITIES[0], len(jobs), 1)  # compiles the simulator once, for all the workers
    with ProcessPoolExecutor() as pool:
        futures = [
            pool.submit(write_drive, partial, city, seed, DRIVE_FRAMES, scans=scans)
            for seed, (city, scans) in enumerate(jobs)
        ]
        for future in futures:
            future.result()
    partial.rename(data)


def train(folder: Path, options: str, common: list[str]) -> dict:
    out = folder / ("-".join(options.replace("--", "").split()) or "plain")
    command = [sys.executable, "-m", "depthrig", "train", str(folder / "data"), "--out", str(out)]
    command += ["--preset", "light", "--loss", "silog", "--test-city", TEST_CITY, "--validation", "0.025"]
    if not (out / "result.json").exists():
        with out.with_name(f"{out.name}.log").open("w") as log:
            subprocess.run([*command, *common, *options.split()], stdout=log, stderr=log, check=True)
    return json.loads((out / "result.json").read_text())["test"]


def cell(result: dict, path: str) -> str:
    part, _, name = path.partition(".")
    value = result.get(part, {}).get(name) if name else result[part]
    return (
        "" if value is None else f"{value:.2f}°" if name.endswith("_deg") else f"{value:.{3 if name else 4}f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--drives", type=int, default=10, help="in each training city")
    parser.add_argument("--steps", default="1000")
    parser.add_argument("--jobs", type=int, default=6, help="runs that share the GPU at a time")
    args, for_train = parser.parse_known_args()
    if not (args.folder / "data").exists():
        make_cities(args.folder / "data", args.drives)
    common = ["--steps", args.steps, *for_train]
    print("| Simulated | " + " | ".join(COLUMNS) + " |\n" + "|---" * (1 + len(COLUMNS)) + "|")
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda options: train(args.folder, options, common), VARIANTS.values())
        for name, result in zip(VARIANTS, results, strict=True):
            print(
                f"| {name} | " + " | ".join(cell(result, path) for path in COLUMNS.values()) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
