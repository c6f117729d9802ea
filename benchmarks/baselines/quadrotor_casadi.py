"""The optimal cost of quadrotor.yaml, by direct optimization with CasADi and IPOPT from a guess along each route."""

import math

import casadi as ca
import numpy as np
from shooting import OPTIONS, runge_kutta

DT, STATES = 0.05, 6
STEPS = 200  # By then the quadrotor hovers, and the cost that remains is negligible.
GUESS_STEPS = 50
MASS, ARM, INERTIA, GRAVITY, MAX_THRUST = 0.5, 0.17, 0.01, 9.81, 5.0
HOVER = MASS * GRAVITY / 2
START = np.array([-5.0, 0, 0, 0, 0, 0])
LOW, HIGH = np.array([-6, -3, -1.2, -6, -6, -10]), np.array([2, 3, 1.2, 6, 6, 10])
OBSTACLES = [(-3.4, 0.1, 0.7), (-1.7, -0.7, 0.8), (-1.6, 1.5, 0.5)]  # x, z, radius
# The height of the guess at the first obstacle, and at the other two.
ROUTES = {
    "over, then between": (1.0, 0.5),
    "under, then between": (-0.8, 0.5),
    "over all": (1.2, 2.3),
    "under all": (-0.9, -1.8),
    "over, then under": (1.0, -1.8),
    "under, then over": (-0.9, 2.3),
}


def rates(state: ca.SX, action: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The rates of the state and of the cost."""
    x, z, tilt, vx, vz, spin = ca.vertsplit(state)
    left, right = ca.vertsplit(action)
    push = (left + right) / MASS
    torque = ARM * (right - left)
    motion = ca.vertcat(vx, vz, spin, -push * ca.sin(tilt), push * ca.cos(tilt) - GRAVITY, torque / INERTIA)
    return motion, x**2 + z**2 + tilt**2 + 0.2 * (vx**2 + vz**2) + 0.05 * spin**2 + ca.sumsqr(action - HOVER)


def least_cost(heights: tuple[float, float]) -> float:
    """The cost of the local optimum reached from a guess through these heights, or inf if IPOPT finds none."""
    problem = ca.Opti()
    states, actions = problem.variable(STATES, STEPS + 1), problem.variable(2, STEPS)
    following, costs = runge_kutta(rates, DT, STATES, 2).map(STEPS)(states[:, :-1], actions)
    problem.minimize(ca.sum2(costs))
    problem.subject_to(states[:, 0] == START)
    problem.subject_to(states[:, 1:] == following)
    for index in range(STATES):
        problem.subject_to(problem.bounded(LOW[index], states[index, 1:], HIGH[index]))
    problem.subject_to(problem.bounded(0, ca.vec(actions), MAX_THRUST))
    for x, z, radius in OBSTACLES:
        problem.subject_to((states[0, 1:] - x) ** 2 + (states[1, 1:] - z) ** 2 >= radius**2)
    path = np.interp(np.arange(STEPS + 1), [0, GUESS_STEPS], [START[0], 0])
    problem.set_initial(states[0, :], path)
    problem.set_initial(states[1, :], np.interp(path, [START[0], -3.4, -1.7, 0], [0, *heights, 0]))
    problem.set_initial(actions, HOVER)
    problem.solver("ipopt", OPTIONS)
    try:
        return float(problem.solve().value(problem.f))
    except RuntimeError:
        return math.inf


def main() -> None:
    costs = {route: least_cost(heights) for route, heights in ROUTES.items()}
    for route, cost in costs.items():
        print(f"{route}: {cost:.5f}")
    print(f"best: {min(costs.values()):.5f}")


if __name__ == "__main__":
    main()
