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
