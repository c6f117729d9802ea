"""The Gymnasium examples have the dynamics and rewards of the environments."""

import gymnasium
import numpy as np
import pytest
from folders import PROBLEMS

from dpcli.model.step import Model
from dpcli.simulate.rollout import roll_out
from dpcli.spec.load import load_problem


@pytest.mark.parametrize(
    ("name", "environment", "changes"),
    [
        ("gym_pendulum", "Pendulum-v1", {}),
        ("gym_mountain_car", "MountainCar-v0", {}),
        ("gym_mountain_car_continuous", "MountainCarContinuous-v0", {"parameters.hurry": 0}),
        ("gym_acrobot", "Acrobot-v1", {}),
    ],
)
def test_one_step_is_that_of_the_environment(name, environment, changes):
    problem, world = load_problem(PROBLEMS / f"{name}.yaml", changes), gymnasium.make(environment).unwrapped
    rng, listed = np.random.default_rng(0), problem.actions[0].values
    low, high = np.array([(state.low, state.high) for state in problem.states]).T
    rows = []
    for state in rng.uniform(low, high, (1500, len(low))):
        world.state = state.copy()
        if world._terminal() if name == "gym_acrobot" else state[0] >= getattr(world, "goal_position", np.inf):
            continue
        action = rng.uniform(world.action_space.low, world.action_space.high) if listed is None else rng.integers(3)
        reward = world.step(action)[1]
        rows.append((state, action if listed is None else [listed[action]], np.array(world.state, float), reward))
    states, actions, following, rewards = (np.array(column, float) for column in zip(*rows, strict=True))

    runs = roll_out(Model(problem), lambda _states, _step: actions.T, states.T, steps=1)
    gap = runs.final.T - following
    gap = np.where([state.wraps for state in problem.states], np.angle(np.exp(1j * gap)), gap)
    assert abs(gap).max() < 1e-6
    np.testing.assert_allclose(-runs.cost, rewards, atol=1e-9)
