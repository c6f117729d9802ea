"""What the direct optimizations by CasADi and IPOPT share."""

from collections.abc import Callable

import casadi as ca

OPTIONS = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-9, "max_iter": 400}}


def runge_kutta(
    rates: Callable[[ca.SX, ca.SX], tuple[ca.SX, ca.SX]], dt: float, states: int, actions: int
) -> ca.Function:
    """One step with the action held. `rates` gives those of the state and of the cost, which share the stages."""
    state, action = ca.SX.sym("state", states), ca.SX.sym("action", actions)
    k1, c1 = rates(state, action)
    k2, c2 = rates(state + dt / 2 * k1, action)
    k3, c3 = rates(state + dt / 2 * k2, action)
    k4, c4 = rates(state + dt * k3, action)
    following = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return ca.Function("step", [state, action], [following, dt / 6 * (c1 + 2 * c2 + 2 * c3 + c4)])
