"""Short ways for tests to solve a problem in memory."""

from functools import cache

import numpy as np
import yaml
from folders import DATA, PROBLEMS
from pytest import approx

from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.methods.registry import solution_class
from dpcli.spec.load import load_problem


def solve(spec, changes=None, *, status="converged", context=None, **solver):
    """`spec` is a dict, a path, YAML text or the name of an example. Other keywords are options of the solver."""
    if isinstance(spec, str):
        spec = yaml.safe_load(spec) if "\n" in spec else PROBLEMS / f"{spec}.yaml"
    changes = (changes or {}) | {f"solver.{name}": value for name, value in solver.items()}
    result = driver.solve(load_problem(spec, changes), context or Context(threads=1))
    assert result.status == status, (result.status, result.warnings)
    return result


def start(result, position=0):
    return result.summary()["starts"][position]


def values(result, states, step=0):
    """In the user's sign. `states` has one row a variable."""
    return result.problem.sign * result.solution.values(np.array(states, float, ndmin=2), step)


def meets(result, best, within=0.01):
    """The first start's value, and what its policy really incurs, are both `best`."""
    found = start(result)
    assert found["value"] == approx(best, rel=within), (best, found)
    noise = 4 * found.get("simulated_error", 0)
    assert found["simulated"] == approx(best, abs=within * abs(best) + noise), (best, found)


def by_random_states(name, changes=None, **options):
    return load_problem(
        PROBLEMS / f"{name}.yaml", {"solver": {"method": "random-states", **options}, **(changes or {})}
    )


def reloaded(solution, folder):
    return solution_class(solution.kind).load(solution.model, folder, solution.save(folder))


@cache
def classics():
    return {case["name"]: case for case in yaml.load((DATA / "classics.yaml").read_text(), yaml.CSafeLoader)}


def supply_chain(generator, horizon=5):
    """Three stocks in a row, with fixed costs and, by chance, features that bear on the stages."""
    fixed, each = generator.uniform(0, 6, 3), generator.uniform(-0.5, 1, 3)
    flows = " + ".join(f"{a} * ({u} > 0) + {b} * {u}" for a, b, u in zip(fixed, each, ("u", "v", "w"), strict=True))

    def pick(*options):
        return options[generator.integers(len(options))]

    stock = {"range": [0, 7], "integer": True}
    system = {
        "states": {
            "a": stock,
            "b": stock | {"edge": pick("clip", "forbid")},
            "c": stock | {"edge": ["clip", "forbid"]},
        },
        "actions": {
            "u": {"range": [pick(0, 0, 1), 4], "integer": True},
            "v": pick({"range": [0, 3], "integer": True}, {"range": [0, "a"], "integer": True}),
            "w": {"range": [0, pick(3, "2 + (step > 1)")], "integer": True},
        },
        "noise": {"sold": {"values": [0, 1, 3], "probabilities": generator.dirichlet([2, 2, 2])}},
        "next": {"a": "a + u - v", "b": "b + v - w", "c": "c + w - sold"},
        "constraints": pick([], [], ["v + a <= 9"]),
    }
    cost = {"running": f"{flows} + 0.2 * a + 0.3 * b + (c - 3)^2 * (1 + sin(step))", "terminal": pick(0, "a * b - c")}
    return {
        "name": "chain",
        "system": system,
        "cost": cost,
        "discount": pick(1, 0.9),
        "horizon": horizon,
        "starts": [{"a": 0, "b": 0, "c": 0}],
    }
