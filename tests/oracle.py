"""A plain NumPy solver for finite problems, and a maker of random ones. It shares no code with dp."""

import itertools
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Axis:
    nodes: np.ndarray
    period: float | None = None

    def locate(self, x):
        """The nodes on either side of each x, and the weight of the upper one. Past an end, the end is read."""
        nodes = self.nodes
        if self.period:
            x, nodes = nodes[0] + (x - nodes[0]) % self.period, np.append(nodes, nodes[0] + self.period)
        lower = np.clip(np.searchsorted(nodes, x, side="right") - 1, 0, len(nodes) - 2)
        share = np.clip((x - nodes[lower]) / (nodes[lower + 1] - nodes[lower]), 0, 1)
        return lower, (lower + 1) % len(self.nodes), share


def all_nodes(axes):
    """One row a state variable and one column a node, with the last variable moving fastest."""
    return np.array([x.ravel() for x in np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")])


def weights(axes, points, interpolation="multilinear"):
    """The matrix that takes the values at the nodes to those at the columns of `points`."""
    lower, upper, share = map(
        np.array, zip(*(axis.locate(x) for axis, x in zip(axes, points, strict=True)), strict=True)
    )
    shape, rows = [len(axis.nodes) for axis in axes], np.arange(points.shape[1])
    matrix = np.zeros((len(rows), np.prod(shape)))

    def add(is_upper, weight):
        np.add.at(matrix, (rows, np.ravel_multi_index(np.where(is_upper, upper, lower), shape)), weight)

    if interpolation == "nearest":
        add(share > 0.5, 1)
    elif interpolation == "multilinear":
        for corner in itertools.product([False, True], repeat=len(axes)):
            is_upper = np.array(corner)[:, None]
            add(is_upper, np.where(is_upper, share, 1 - share).prod(axis=0))
    else:  # Kuhn: walk from the lowest corner to the highest, along the axis of the largest share first
        rank = np.argsort(np.argsort(-share, axis=0), axis=0)
        falling = np.vstack([np.ones(len(rows)), -np.sort(-share, axis=0), np.zeros(len(rows))])
        for k in range(len(axes) + 1):
            add(rank < k, falling[k] - falling[k + 1])
    return matrix


def tabulate(axes, actions, step, outcomes=((1, None),), interpolation="multilinear", segment=1):
    """Costs [action, node] and discounted transitions [action, node, node], where `step(x, u, w)` gives the next
    state, the cost and the discount, and `outcomes` lists (probability, w). A segment holds the action for that many
    steps or, if "cell", until the end's value does not depend on the start's."""
    start = all_nodes(axes)
    count = start.shape[1]
    costs, moves = np.zeros((len(actions), count)), np.zeros((len(actions), count, count))
    for (a, u), (probability, w) in itertools.product(enumerate(actions), outcomes):
        x, total, weight, going = start, 0, np.ones(count), np.ones(count, bool)
        for _ in range(256 if segment == "cell" else segment):
            following, cost, discount = step(x, u, w)
            x, total = np.where(going, following, x), total + going * weight * cost
            weight = np.where(going, weight * discount, weight)
            if segment == "cell":
                going &= weights(axes, x, interpolation).diagonal() > 0
        costs[a] += probability * total
        moves[a] += (probability * weight)[:, None] * weights(axes, x, interpolation)
    return costs, moves


def fixed_point(costs, moves):
    """Howard's policy iteration with exact solves. Every policy must be discounted or end."""
    nodes = np.arange(costs.shape[1])
    policy = costs.argmin(axis=0)
    while True:
        value = np.linalg.solve(np.eye(len(nodes)) - moves[policy, nodes], costs[policy, nodes])
        q = costs + moves @ value
        better = q.min(axis=0) < q[policy, nodes] - 1e-12 * (1 + abs(value))
        if not better.any():
            return value
        policy = np.where(better, q.argmin(axis=0), policy)


def backward(stages, terminal):
    """Values [step, node] from one (costs, moves) a step."""
    values = [terminal]
    for costs, moves in reversed(stages):
        values.append((costs + moves @ values[-1]).min(axis=0))
    return np.array(values[::-1])


def periodic(stages):
    """Values [step, node] where the stages repeat for ever: the step becomes part of the state."""
    actions, count = stages[0][0].shape
    moves = np.zeros((actions, len(stages), count, len(stages), count))
    for k, (_, move) in enumerate(stages):
        moves[:, k, :, (k + 1) % len(stages)] = move
    size = len(stages) * count
    return fixed_point(np.hstack([cost for cost, _ in stages]), moves.reshape(actions, size, size)).reshape(-1, count)


def gains(stages):
    """The least long-run cost a step from each node, as the limit of a vanishing discount."""
    return 1e-8 * periodic([(costs, (1 - 1e-8) * moves) for costs, moves in stages])[0]


@dataclass
class RandomProblem:
    """One random problem in two forms: `file()` for dp, and `values()` from NumPy. The formulas are Python text in
    the variables z0, z1, ..., which are the states scaled to [0, 1]."""

    seed: int
    shape: tuple = (7, 6)
    edges: tuple = ("clip", "wrap", "extend")
    spacings: tuple = ("even",)
    noisy: bool = False
    discount: float = 0.9
    horizon: int | None = None
    period: int | None = None
    axes: list = field(init=False)

    def __post_init__(self):
        rng, d = np.random.default_rng(self.seed), len(self.shape)

        def wave(size):
            turns = " + ".join(f"{rng.choice([-1, 1])} * 2 * pi * z{i}" for i in rng.permutation(d)[:2])
            clock = " + step" if self.horizon or self.period else ""
            return f"{size * rng.uniform(0.5, 1):.5f} * sin({turns} + {rng.uniform(0, 6):.5f}{clock})"

        self.edge = [self.edges[i % len(self.edges)] for i in range(d)]
        self.low, self.width = rng.uniform(0.5, 2, d).round(3), rng.uniform(1, 5, d).round(3)
        self.actions = np.linspace(-1, 1, 4)
        self.outcomes = [(0.3, -0.7), (0.5, 0.1), (0.2, 1.1)] if self.noisy else [(1, 0)]
        shock = [f" + {rng.uniform(0.05, 0.2):.5f} * w" if self.noisy else "" for _ in range(d)]
        self.motion = [f"z{i} + {wave(0.15)} + {rng.uniform(-0.2, 0.2):.5f} * u{shock[i]}" for i in range(d)]
        self.cost = f"2 + {wave(1)} + u * {wave(0.5)} + 0.2 * u * u" + (" + 0.3 * w * z0" if self.noisy else "")
        self.terminal = wave(2)
        self.axes, self.grid = [], []
        for i, n in enumerate(self.shape):
            low, high, even = self.low[i], self.low[i] + self.width[i], np.linspace(0, 1, n)
            irregular = np.cumsum([0, *rng.uniform(0.2, 1, n - 1)])
            irregular = np.append(low + (high - low) * irregular[:-1] / irregular[-1], high)
            nodes, entry = {
                "even": (low + (high - low) * even, n),
                "log": (np.geomspace(low, high, n), {"points": n, "spacing": "log"}),
                "power": (low + (high - low) * even**2, {"points": n, "spacing": "power", "power": 2}),
                "irregular": (irregular, {"values": irregular.tolist()}),
            }[self.spacings[i % len(self.spacings)]]
            wraps = self.edge[i] == "wrap"
            self.axes.append(Axis(np.linspace(low, high, n + 1)[:-1], high - low) if wraps else Axis(nodes))
            self.grid.append(n if wraps else entry)
        self.nodes = all_nodes(self.axes)

    def file(self, *, order=None, low=None, width=None, scale=1, sense="cost", **solver):
        """The keywords restate the same problem: in another order, on other ranges, or in other units of cost."""
        low, width = (self.low if low is None else low), (self.width if width is None else width)
        low, width, order = list(map(float, low)), list(map(float, width)), order or range(len(self.shape))
        system = {
            "states": {f"x{i}": {"range": [low[i], low[i] + width[i]], "edge": self.edge[i]} for i in order},
            "actions": {"u": {"range": [-1, 1]}},
            "let": {f"z{i}": f"(x{i} - {low[i]}) / {width[i]}" for i in order},
            "next": {f"x{i}": f"{low[i]} + {width[i]} * ({self.motion[i]})" for i in order},
        }
        if self.noisy:
            probabilities, values = map(list, zip(*self.outcomes, strict=True))
            system["noise"] = {"w": {"values": values, "probabilities": probabilities}}
        cost = {"running": f"{scale} * ({self.cost})"}
        time = {"discount": self.discount} | ({"period": self.period} if self.period else {})
        if self.horizon:
            cost["terminal"], time["horizon"] = f"{scale} * ({self.terminal})", self.horizon
        grid = {f"x{i}": self.grid[i] for i in order} | {"u": len(self.actions)}
        return {"system": system, sense: cost, "grid": grid, "solver": solver, **time}

    def _evaluate(self, formula, x, **others):
        scaled = {f"z{i}": (x[i] - self.low[i]) / self.width[i] for i in range(len(x))}
        return eval(formula, {"sin": np.sin, "pi": np.pi} | scaled | others)

    def stage(self, k=0, **settings):
        def step(x, u, w):
            z = [self._evaluate(formula, x, u=u, w=w, step=k) for formula in self.motion]
            z = [np.clip(zi, 0, 1) if edge == "clip" else zi for zi, edge in zip(z, self.edge, strict=True)]
            following = self.low[:, None] + self.width[:, None] * np.array(z)
            return following, self._evaluate(self.cost, x, u=u, w=w, step=k), self.discount

        return tabulate(self.axes, self.actions, step, self.outcomes, **settings)

    def values(self, **settings):
        """[step, node]. With a horizon the last stage reads the terminal cost from the nodes, as the textbook does."""
        stages = [self.stage(k, **settings) for k in range(self.horizon or self.period or 1)]
        if self.horizon:
            return backward(stages, self._evaluate(self.terminal, self.nodes, step=self.horizon))
        return periodic(stages)
