"""The optimal cost of lander.yaml, by direct optimization with CasADi and IPOPT for each number of steps."""

import math

import casadi as ca
import numpy as np
from shooting import OPTIONS, runge_kutta

DT, STATES = 1.0, 5
GRAVITY, EXHAUST_SPEED, MAX_THRUST, MAX_ANGLE = 1.62, 2200.0, 4500.0, 0.8
START = np.array([-200.0, 500, -5, -15, 1000])
LOW, HIGH = np.array([-400.0, 0, -30, -40, 880]), np.array([400.0, 700, 30, 15, 1000])
LANDED_LOW, LANDED_HIGH = np.array([-5, 0, -0.5, -1, 880]), np.array([5, 2, 0.5, 1, 1000])


def rates(state: ca.SX, action: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The rates of the state and of the cost. The first action is the thrust as a share of its maximum."""
    _, _, vx, vz, mass = ca.vertsplit(state)
    thrust, angle = MAX_THRUST * action[0], action[1]
    burn = thrust / EXHAUST_SPEED
    return ca.vertcat(vx, vz, thrust * ca.sin(angle) / mass, thrust * ca.cos(angle) / mass - GRAVITY, -burn), burn


def least_fuel(steps: int) -> float:
    """The least fuel for a landing after this many steps, or inf if IPOPT finds none."""
    problem = ca.Opti()
    states, actions = problem.variable(STATES, steps + 1), problem.variable(2, steps)
    following, costs = runge_kutta(rates, DT, STATES, 2).map(steps)(states[:, :-1], actions)
    problem.minimize(ca.sum2(costs))
    problem.subject_to(states[:, 0] == START)
    problem.subject_to(states[:, 1:] == following)
    for index in range(STATES):
        problem.subject_to(problem.bounded(LOW[index], states[index, 1:-1], HIGH[index]))
    problem.subject_to(problem.bounded(LANDED_LOW, states[:, -1], LANDED_HIGH))
    problem.subject_to(problem.bounded(0, actions[0, :], 1))
    problem.subject_to(problem.bounded(-MAX_ANGLE, actions[1, :], MAX_ANGLE))
    problem.set_initial(states, np.linspace(START, (LANDED_LOW + LANDED_HIGH) / 2, steps + 1).T)
    problem.set_initial(actions[0, :], 0.5)
    problem.solver("ipopt", OPTIONS)
    try:
        return float(problem.solve().value(problem.f))
    except RuntimeError:
        return math.inf


def main() -> None:
    fuel = {steps: least_fuel(steps) for steps in range(22, 41)}
    for steps, cost in fuel.items():
        print(f"{steps} steps: {cost:.5f}")
    print(f"best: {min(fuel.values()):.5f}")


if __name__ == "__main__":
    main()
