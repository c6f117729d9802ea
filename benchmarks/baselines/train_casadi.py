"""The optimal cost of train.yaml, by direct optimization with CasADi and IPOPT.

The force is split into traction and braking, which removes the kink from the cost. The speed limit is smooth once the
steps spent on the slow stretch are fixed, so those are searched.
"""

import math

import casadi as ca
import numpy as np
from shooting import OPTIONS, runge_kutta

DT, STATES, STEPS = 2.0, 2, 150
MASS, MAX_TRACTION, MAX_BRAKING = 200.0, 180.0, 160.0
TRACK_END, TOP_SPEED = 5010.0, 35.0
DISTANCE, WINDOW, ARRIVAL_SPEED = 5000.0, 5.0, 0.3
SLOW_FROM, SLOW_TO, SLOW_SPEED = 2200.0, 2800.0, 14.0


def rates(state: ca.SX, action: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The rates of the state and of the cost."""
    speed = state[1]
    traction, braking = ca.vertsplit(action)
    resistance = 2.5 + 0.04 * speed + 0.008 * speed**2
    return ca.vertcat(speed, (traction - braking - resistance) / MASS), traction * speed / 3600


def build_solver() -> ca.Function:
    """A solver whose variables are the states, step by step, and then the actions."""
    states, actions = ca.SX.sym("states", STATES, STEPS + 1), ca.SX.sym("actions", 2, STEPS)
    following, costs = runge_kutta(rates, DT, STATES, 2).map(STEPS)(states[:, :-1], actions)
    problem = {"x": ca.veccat(states, actions), "f": ca.sum2(costs), "g": ca.vec(states[:, 1:] - following)}
    return ca.nlpsol("train", "ipopt", problem, OPTIONS)


def least_energy(solver: ca.Function, entry: int, length: int) -> float:
    """The least energy with `length` states on the slow stretch from step `entry`, or inf if IPOPT finds no run."""
    low, high = np.zeros((STEPS + 1, STATES)), np.tile([TRACK_END, TOP_SPEED], (STEPS + 1, 1))
    high[0] = 0
    high[1:entry, 0] = SLOW_FROM
    high[entry : entry + length, 1] = SLOW_SPEED
    low[entry + length :, 0] = SLOW_TO
    low[-1, 0], high[-1] = DISTANCE - WINDOW, (DISTANCE + WINDOW, ARRIVAL_SPEED)
    guess = np.linspace([0, SLOW_SPEED], [DISTANCE, SLOW_SPEED], STEPS + 1)
    no_force = np.zeros(2 * STEPS)
    result = solver(
        x0=np.append(guess, no_force),
        lbx=np.append(low, no_force),
        ubx=np.append(high, np.tile([MAX_TRACTION, MAX_BRAKING], STEPS)),
        lbg=0,
        ubg=0,
    )
    return float(result["f"]) if solver.stats()["success"] else math.inf


def main() -> None:
    solver = build_solver()
    best = math.inf
    for length in range(20, 24):
        energy, entry = min((least_energy(solver, entry, length), entry) for entry in range(58, 70))
        print(f"{length} slow steps, best from step {entry}: {energy:.5f}")
        best = min(best, energy)
    print(f"best: {best:.5f}")


if __name__ == "__main__":
    main()
