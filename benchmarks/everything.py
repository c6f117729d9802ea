"""Times every feature at a usual size and at ten times that, each in a process of its own, with its peak memory.

A command's time is its whole process; a solve's sweeps are shown beside it. A Python call's time is the call alone,
once compiled. Ten times the size should take about ten times the work, or less.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from timing import HERE, Timing, dp, show, solve, timed

OSCILLATOR, LAKE, THERMOSTAT, DEPOTS = (
    HERE / "problems" / f"{name}.yaml" for name in ("oscillator", "lake", "thermostat", "depots")
)
GUSTS = {"system.disturbances": {"d": {"range": [-0.3, 0.3]}}, "system.derivatives.v": "mu * (1 - x^2) * v - x + u + d"}
VARIANTS = {
    "disturbances": (OSCILLATOR, GUSTS),
    "worst-step": (OSCILLATOR, GUSTS | {"criterion": "worst-step", "discount": 1, "horizon": 20}),
    "soft constraint": (OSCILLATOR, {"system.constraints": [{"holds": "v >= -1", "price": 5}]}),
    "policy: plan": (OSCILLATOR, {"solver.policy": "plan"}),
    "taste_shock": (OSCILLATOR, {"system.actions.u": {"values": [-1.5, 0, 1.5]}, "taste_shock": 0.01}),
    "risk: cvar": (LAKE, {"risk": {"measure": "cvar", "tail": 0.2}}),
    "risk: entropic": (LAKE, {"risk": {"measure": "entropic", "aversion": 0.5}}),
}
SCALES = (1, 10)
CALL = """
import sys, time, numpy as np, dpcli
folder, count = sys.argv[1], int(sys.argv[2])
run, states = dpcli.load(folder), np.random.default_rng(0).uniform(-2, 2, (count, 2))
spec, out = folder + "/problem.yaml", folder + "-out"
def grid(states):
    return {{"grid": dict.fromkeys("xv", max(round(len(states) ** 0.5), 16))}}
def call(states):
    {}
call(states[:2])
began = time.perf_counter()
call(states)
print(time.perf_counter() - began)
"""
CALLS = {
    "run.value": (200_000, "run.value(states)"),
    "run.action": (10_000, "run.action(states)"),
    "run.action, nearest": (200_000, "run.action(states, policy='nearest')"),
    "run.action, linear": (200_000, "run.action(states, policy='linear')"),
    "run.action, cubic": (200_000, "run.action(states, policy='cubic')"),
    "run.action, one by one": (1000, "for state in states: run.action(state)"),
    "run.q": (100_000, "run.q(states, [0.5])"),
    "run.simulate": (100, "run.simulate(states, steps=100)"),
    "run.safe_action": (10_000, "run.safe_action(states, [0.5])"),
    "dpcli.Model, ten solves": (
        10_000,
        "model = dpcli.Model(spec, grid(states)); [model.solve({'parameters.mu': 0.8 + k / 100}) for k in range(10)]",
    ),
    "dpcli.solve": (10_000, "dpcli.solve(spec, set=grid(states), output=out, force=True)"),
    "dpcli.check": (10_000, "dpcli.check(spec, set=grid(states))"),
    "dpcli.compare": (10_000, "dpcli.compare(run, spec, set=grid(states), output=out + str(time.time_ns()))"),
    "dpcli.load": (10, "for state in states: dpcli.load(folder).value(state)"),
}
ON_RUNS = {
    "dpcli.export": "dpcli.export(run, 'c', out + '.c')",
    "dpcli.write_report": "dpcli.write_report(run)",
    "run.distribution": "dpcli.load(folder).distribution().mean('x')",
    "run.transition_matrix": "dpcli.load(folder).transition_matrix()",
}


@dataclass(frozen=True)
class Feature:
    name: str
    size: str
    measure: Callable[[int], Timing]
    """Given the multiple of the usual size."""


def square(scale: int, side: int, *names: str) -> dict[str, Any]:
    return {"grid": dict.fromkeys(names, round(side * scale**0.5))}


def oscillator(scale: int) -> dict[str, Any]:
    return square(scale, 100, "x", "v")


def lake(scale: int) -> dict[str, Any]:
    return square(scale, 32, "water", "mud")


def solves() -> Iterator[Feature]:
    def feature(name: str, size: str, spec: Path, sized: Callable[[int], dict[str, Any]], **solver: Any) -> Feature:
        return Feature(name, size, lambda scale: solve(spec, {"solver": solver} | sized(scale), "--no-report"))

    def capped(states: int) -> Callable[[int], dict[str, Any]]:
        return lambda scale: {"solver.max_states": states * scale}

    for method in ("auto", "value-iteration", "policy-iteration", "random-actions"):
        yield feature(method, "10,000 states", OSCILLATOR, oscillator, method=method)
    yield feature("monte-carlo", "256 states", LAKE, lambda k: square(k, 16, "water", "mud"), method="monte-carlo")
    yield feature("adaptive-grid", "1,000 states", OSCILLATOR, capped(1000), method="adaptive-grid", accuracy=1e-6)
    yield feature("random-states", "100 states", OSCILLATOR, capped(100), method="random-states", max_sweeps=2)
    yield feature("random-states, noise", "40 states", LAKE, capped(40), method="random-states")
    yield feature("lqr", "480 steps", THERMOSTAT, lambda scale: {"horizon": 480 * scale}, method="lqr")
    yield feature(
        "backward induction", "96 steps", THERMOSTAT, lambda k: square(1, 40, "air", "wall") | {"horizon": 96 * k}
    )
    yield feature("sddp, 10 sweeps", "12 steps", DEPOTS, lambda k: {"horizon": 12 * k}, method="sddp", max_sweeps=10)
    for name, (spec, changes) in VARIANTS.items():
        size, grid = ("1,024 states", lake) if spec == LAKE else ("10,000 states", oscillator)
        yield Feature(name, size, lambda k, spec=spec, grid=grid, more=changes: solve(spec, grid(k) | more))
    for rule in ("nearest", "multilinear", "simplex", "cubic"):
        yield feature(f"interpolation: {rule}", "10,000 states", OSCILLATOR, oscillator, interpolation=rule)
    for rule in ("auto", "quadrature", "monte-carlo", "gaussian"):
        yield feature(f"expectation: {rule}", "1,024 states", LAKE, lake, method="policy-iteration", expectation=rule)


def uses(folder: Path) -> Iterator[Feature]:
    @cache
    def saved(scale: int, spec: Path = OSCILLATOR) -> Path:
        grid = (lake if spec == LAKE else oscillator)(scale)["grid"]
        return Path(
            dp("solve", spec, "--set", f"grid={json.dumps(grid)}", "-o", folder / f"{spec.stem}{scale}").json["run"]
        )

    def states(count: int) -> Path:
        (file := folder / "states.csv").write_text("x,v\n" + "".join(f"{k / count},0.5\n" for k in range(count)))
        return file

    def export(to: str, scale: int) -> Timing:
        return dp("export", saved(scale), "--to", to, "-o", folder / f"exported.{to}")

    def call(count: int, code: str, scale: int) -> Timing:
        return timed(sys.executable, "-c", CALL.format(code), saved(1), count * scale)

    def starts(count: int) -> list[str]:
        return [f"--from=x={2 - k / count},v=0" for k in range(count)]

    yield Feature(
        "dp check",
        "10,000 states",
        lambda k: dp("check", OSCILLATOR, "--set", f"grid={json.dumps(oscillator(k)['grid'])}"),
    )
    yield Feature("dp query", "5,000 rows", lambda k: dp("query", saved(1), "--states", states(5000 * k)))
    yield Feature("dp simulate", "10 starts", lambda k: dp("simulate", saved(1), *starts(10 * k)))
    yield Feature("dp simulate, noise", "100 episodes", lambda k: dp("simulate", saved(1, LAKE), "--episodes", 100 * k))
    yield Feature(
        "dp simulate --csv", "20 starts", lambda k: dp("simulate", saved(1), *starts(20 * k), "--csv", folder / "a.csv")
    )
    yield Feature("dp simulate --refine", "1 start", lambda k: dp("simulate", saved(1), *starts(k), "--refine"))
    yield Feature("dp distribution", "1,024 states", lambda k: dp("distribution", saved(k, LAKE), "--of", "water"))
    yield Feature(
        "dp simulate --states", "1,000 starts", lambda k: dp("simulate", saved(1), "--states", states(1000 * k))
    )
    yield Feature("dp report", "10,000 states", lambda k: dp("report", saved(k)))
    yield Feature(
        "dp compare", "10,000 states", lambda k: dp("compare", saved(1), saved(k), "-o", folder / f"study{k}")
    )
    for to in ("csv", "npz", "python", "c"):
        yield Feature(f"dp export --to {to}", "10,000 states", partial(export, to))
    for name, code in ON_RUNS.items():
        yield Feature(
            name, "10,000 states", lambda k, code=code: timed(sys.executable, "-c", CALL.format(code), saved(k), 2)
        )
    for command in ("examples", "schema"):
        yield Feature(
            f"dp {command}", "one size", lambda _, command=command: timed(sys.executable, "-m", "dpcli", command)
        )
    for name, (count, code) in CALLS.items():
        yield Feature(name, f"{count:,} states", partial(call, count, code))


def work_seconds(timing: Timing) -> float:
    """The sweeps of a solve, a Python call alone, or else the whole process."""
    result = timing.json if timing.output[0] in "{0123456789" else {}
    if isinstance(result, float):
        return result
    return result["seconds"]["solve"] if "sweeps" in result else timing.seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="time only the features whose names hold one of these")
    words, failed = parser.parse_args().words or [""], False
    columns = ("feature", "usual size", "process", "work, s", "process, x10", "work, x10, s", "ratio of work")
    show(*columns)
    show(*["---"] * len(columns))
    with tempfile.TemporaryDirectory() as folder:
        for feature in (*solves(), *uses(Path(folder))):
            if any(word in feature.name for word in words):
                usual, large = map(feature.measure, SCALES)
                if usual.failure or large.failure:
                    failed = True
                    show(feature.name, feature.size, usual, "", large, "", "")
                else:
                    few, many = work_seconds(usual), work_seconds(large)
                    show(feature.name, feature.size, usual, f"{few:.3f}", large, f"{many:.3f}", f"{many / few:.1f}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
