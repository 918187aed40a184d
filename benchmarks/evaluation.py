"""`evaluate` and `predict` on few and many frames, and the usual evaluation script beside them.

python benchmarks/evaluation.py DATA RUN
"""

import argparse
import sys
import tempfile
from pathlib import Path

from depthrig.learn.frames import find_frames
from measure import depthrig, timed

# Eight metrics, overall only: no si-RMSE, SDR, ranges or cities.
USUAL = """
import pathlib, sys, cv2, numpy as np
rows = []
for path in pathlib.Path(sys.argv[1]).glob("*_depth.png"):
    y, p = (cv2.imread(str(f), -1) / 256 for f in (path, pathlib.Path(sys.argv[2], path.name)))
    mask = (y > 1e-3) & (y < 80)
    y, p = y[mask], p[mask].clip(1e-3, 80)
    ratio = np.maximum(y / p, p / y)
    rows.append([np.mean(abs(y - p) / y), np.mean((y - p) ** 2 / y), np.mean((y - p) ** 2) ** 0.5,
                 np.mean((np.log(y) - np.log(p)) ** 2) ** 0.5, np.mean(abs(np.log10(y) - np.log10(p))),
                 *((ratio < 1.25**n).mean() for n in (1, 2, 3))])
print(np.mean(rows, axis=0))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset at paper geometry")
    parser.add_argument("run", type=Path, help="a model for it")
    args = parser.parse_args()
    frames = find_frames(args.data)
    for count in 100, 1000:
        with tempfile.TemporaryDirectory() as scratch:
            truth, out = Path(scratch, "truth"), Path(scratch, "out")
            truth.mkdir()
            for index in range(count):
                for kind, ending in ("image", ""), ("depth", "_depth"):
                    (truth / f"{index}{ending}.png").symlink_to(frames[index % len(frames)].paths[kind])
            print(f"{count}: predict: {depthrig('predict', truth, '--model', args.run, '--out', out)}")
            print(f"{count}: evaluate: {depthrig('evaluate', '--predictions', out, '--truth', truth)}")
            print(f"{count}: the usual script: {timed(sys.executable, '-c', USUAL, truth, out)}")


if __name__ == "__main__":
    main()
