"""The small examples here and in another checkout, such as the last release: whole process, first and second run.

git worktree add ../release 174bad0 && python benchmarks/against.py ../release
"""

import argparse
import compileall
import os
import statistics
import sys
import tempfile
from pathlib import Path

from timing import HERE, show, timed

LARGE = {"two_link", "three_link", "four_link", "cart_pole", "gym_acrobot"}


def seconds(tree: Path, spec: Path, cache: str) -> float:
    os.environ |= {"PYTHONPATH": str(tree), "DP_CACHE_DIR": cache}
    with tempfile.TemporaryDirectory() as folder:
        timing = timed(sys.executable, "-P", "-m", "dpcli", "solve", spec, "-o", folder)
    assert not timing.failure, timing.failure
    return timing.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("examples", nargs="*")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    for tree in (options.other, HERE.parent):
        compileall.compile_dir(tree / "dpcli", quiet=1)
    gains = []
    show("example", "other", "first run", "second run", "gain", "gain on a second run")
    for name in options.examples or sorted({file.stem for file in options.other.glob("problems/*.yaml")} - LARGE):
        rounds, spec = [], options.other / f"problems/{name}.yaml"
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
                rounds.append([seconds(options.other, spec, theirs), *(seconds(HERE.parent, spec, ours) for _ in "12")])
        other, first, second = map(min, zip(*rounds, strict=True))
        gains.append((other / first, other / second))
        show(name, *(f"{x:.2f}" for x in (other, first, second, *gains[-1])))
    show("geometric mean", "", "", "", *(f"{statistics.geometric_mean(each):.2f}" for each in zip(*gains, strict=True)))
