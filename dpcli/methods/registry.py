"""Where each method and each kind of solution lives. Modules load on demand, since imports count in a short solve."""

from importlib import import_module
from typing import Any

from dpcli.audit.solution import Solution

METHODS = {
    "auto": "auto",
    "value-iteration": "value_iteration",
    "policy-iteration": "policy_iteration",
    "monte-carlo": "monte_carlo",
    "random-actions": "random_actions",
    "adaptive-grid": "adaptive_grid",
    "random-states": "random_states",
    "lqr": "lqr",
    "sddp": "sddp",
}

SOLUTIONS = {
    "grid": ("grid.solution", "GridSolution"),
    "kd-trie": ("trie.solution", "TrieSolution"),
    "local-models": ("local.solution", "LocalSolution"),
    "random-grid": ("random_grid.solution", "RandomGridSolution"),
    "reachable": ("reachable.solution", "ReachableSolution"),
    "plan": ("plans.solution", "PlanSolution"),
    "lqr": ("local.regulator", "LqrSolution"),
    "cuts": ("cuts.solution", "CutSolution"),
}


def method_module(name: str) -> Any:
    return import_module(f"dpcli.methods.{METHODS[name]}")


def solution_class(kind: str) -> type[Solution]:
    module, name = SOLUTIONS[kind]
    return getattr(import_module(f"dpcli.{module}"), name)
