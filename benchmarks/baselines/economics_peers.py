"""The models of problems/economics in plain NumPy, each by a method that suits it.

    python economics_peers.py NAME [POINTS]

Prints the value at the start, and the seconds that solving took. A default resolution is about the coarsest from which
on the value stays within 0.3% of its limit; raise POINTS to see that limit. A model without `points` has no grid.
"""

import sys
import time

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
TOLERANCE = 1e-3
"""The relative error that an iteration may leave."""


def rouwenhorst(rho: float, std: float, points: int) -> tuple[Array, Array]:
    """The values and the transition matrix. A row is the sum of two binomial counts."""
    stay, counts = (1 + rho) / 2, [np.ones(1)]
    for _ in range(points - 1):
        counts.append(np.convolve(counts[-1], [1 - stay, stay]))
    transition = np.array([np.convolve(counts[row], counts[-1 - row][::-1]) for row in range(points)])
    return std * np.sqrt((points - 1) / (1 - rho**2)) * np.linspace(-1, 1, points), transition


def locate(grid: Array, at: Array) -> tuple[NDArray[np.intp], Array]:
    """The cell of each point, and how far along it the point lies."""
    place = np.interp(at, grid, np.arange(len(grid)))
    cell = np.minimum(place.astype(np.intp), len(grid) - 2)
    return cell, place - cell


def interpolation_matrix(grid: Array, at: Array) -> Array:
    cell, along = locate(grid, at)
    return np.maximum(1 - np.abs((cell + along)[..., None] - np.arange(len(grid))), 0)


def policy_value(reward: Array, moves: Array, discount: float) -> Array:
    system = np.eye(reward.size) - discount * moves.reshape(reward.size, -1)
    return np.linalg.solve(system, reward.ravel()).reshape(reward.shape)


def best_saving(cash: Array, grid: Array, ahead: Array) -> tuple[Array, Array]:
    """The most of -1 / (cash - saved) + ahead(saved), and that saving, along the last axes.

    Each cell of `ahead` has an endogenous consumption. Taking the best cell gives the upper envelope, concave or not.
    """
    slope = np.maximum(np.diff(ahead) / np.diff(grid), 1e-12)[..., None, :]
    saved = np.clip(cash[..., None] - slope**-0.5, grid[:-1], grid[1:])
    worth = ahead[..., None, :-1] + slope * (saved - grid[:-1]) - 1 / np.maximum(cash[..., None] - saved, 1e-9)
    best = worth.argmax(-1)[..., None]
    return np.take_along_axis(worth, best, -1)[..., 0], np.take_along_axis(saved, best, -1)[..., 0]


def labour_growth(points: int = 4) -> float:
    """Collocation on Chebyshev nodes with Howard steps. Hours follow from consumption, which follows from the slope."""
    share, wear, toil, discount = 0.36, 0.025, 8, 0.99
    productivity, chain = rouwenhorst(0.95, 0.01, 7)
    angles, degrees = np.pi * (np.arange(points) + 0.5) / points, np.arange(points)
    middle, half = np.log(10 * 60) / 2, np.log(60 / 10) / 2
    capital, fit = np.exp(middle + half * np.cos(angles)), np.linalg.inv(np.cos(angles[:, None] * degrees))
    scale = np.exp(productivity)[:, None] * capital**share

    def phases(at: Array) -> Array:
        return np.arccos(np.clip((np.log(at) - middle) / half, -1 + 1e-9, 1 - 1e-9))[..., None]

    consumed, last = 0.37 * scale, np.inf
    while True:
        hours = ((1 - share) * scale / (toil * consumed)) ** (1 / (1 + share))
        kept = scale * hours ** (1 - share) + (1 - wear) * capital - consumed
        phase = phases(kept)
        moves = chain[:, None, :, None] * (np.cos(phase * degrees) @ fit)[:, :, None]
        terms = policy_value(np.log(consumed) - toil * hours**2 / 2, moves, discount) @ fit.T
        start = float(np.cos(phases(np.array(20.0)) * degrees) @ terms[3])
        if abs(start - last) < TOLERANCE * abs(start):
            return start
        slopes = (degrees * np.sin(phase * degrees) / np.sin(phase) * (chain @ terms)[:, None]).sum(-1)
        consumed, last = half * kept / (discount * slopes), start


def firm_investment(points: int = 1) -> float:
    """Modified policy iteration. A year's wear spans `points` cells, so that waiting lands on a node."""
    wear, fixed, convex, resale, discount = 0.1, 0.02, 0.5, 0.9, 0.95
    demand, chain = rouwenhorst(0.85, 0.15, 9)
    cell = -np.log(1 - wear) / points
    below = int(np.log(10 / 2) / cell)
    capital = 10 * np.exp(cell * np.arange(-below, np.log(200 / 10) / cell))
    nodes, rate = np.arange(len(capital)), capital / capital[:, None] - (1 - wear)
    outlay = capital[:, None] * (np.maximum(rate, resale * rate) + convex / 2 * rate**2 + fixed)
    outlay[(rate < -0.5) | (rate > 1.5)] = np.inf
    outlay[nodes[points:], nodes[:-points]] = 0
    profit = np.exp(demand)[:, None] * capital**0.6
    value, rows = profit / (1 - discount * (1 - wear)), len(capital) * np.arange(9)[:, None]
    chain = discount * chain
    while True:
        ahead = chain @ value
        choice = (ahead[:, None] - outlay).argmax(-1)
        reward, target = profit - outlay[nodes, choice], rows + choice
        change = reward + ahead.take(target) - value
        if np.ptp(change) / 2 < TOLERANCE * (1 - discount) * value[4, below]:
            return float(value[4, below] + (change.max() + change.min()) / 2 / (1 - discount))
        for _ in range(15):
            value = reward + (chain @ value).take(target)


def job_search(points: int = 28) -> float:
    """Policy iteration with endogenous consumption and direct solves. Row 0 is searching, and the others are jobs."""
    income, discount = np.array([0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6]), 0.995
    offers, rows = np.array([0.6, 0.06, 0.1, 0.1, 0.07, 0.05, 0.02]), np.eye(7)
    chain = np.vstack([offers, 0.98 * rows[1:] + 0.02 * rows[0]])
    assets = 30 * np.linspace(0, 1, points) ** 2
    cash, grid = assets + income[:, None], assets / 1.002
    value, last = -1 / (income.mean() + 0.01 * cash) / (1 - discount), np.inf
    while True:
        ahead = discount * chain @ value
        start = float(best_saving(np.array([2 + income[0]]), grid, ahead[0])[0][0])
        if abs(start - last) < TOLERANCE * abs(start):
            return start
        worth, saved = best_saving(cash, grid, ahead)
        taken = np.where(worth > worth[0], np.arange(7)[:, None], 0)
        saved = np.take_along_axis(saved, taken, 0)
        moves = chain[taken][..., None] * interpolation_matrix(grid, saved)[:, :, None]
        value, last = policy_value(-1 / (assets + income[taken] - saved), moves, discount), start


def retirement(points: int = 30) -> float:
    """Backward induction with endogenous consumption and an upper envelope. Row 0 retires and row 1 works."""
    draws, weights = np.polynomial.hermite_e.hermegauss(max(3, points // 10))
    weights, pay = weights / weights.sum(), np.exp(0.2 * draws - 0.02)
    spacing = np.linspace(0, 1, points) ** 2
    cash, saved = 0.3 + 39.7 * spacing, 40 * spacing
    unpaid = 1.03 * saved + 0.3
    paid = unpaid[:, None] + pay
    retired = free = -1 / cash
    for step in range(59, -1, -1):
        # The reciprocal of a value is nearly linear in cash.
        ahead = 0.97 * np.array(
            [1 / np.interp(unpaid, cash, 1 / retired), 1 / np.interp(paid, cash, 1 / free) @ weights]
        )
        retired, working = best_saving(cash if step else np.array([1.5]), saved, ahead)[0]
        free = np.maximum(retired, working - (0.2 + 0.015 * step))
    return float(free[0])


def lost_sales() -> float:
    """Relative value iteration. The mean over demand is one matrix product, taken after the best order is known."""
    stock, demand = np.arange(41), np.arange(60)
    chances = np.exp(-5) * np.cumprod(np.r_[1, 5 / demand[1:]])
    left = np.maximum(stock[:, None] - demand, 0)
    cost = (left + 9 * np.maximum(demand - stock[:, None], 0)) @ chances
    leaves = (left[:, None] == stock[:, None]) @ chances
    arrived = np.minimum(stock[:, None] + np.arange(16), 40)
    # The order is the first axis of the product, where a minimum is quickest.
    value = np.zeros((16, 41, 16))
    while True:
        ahead = (leaves @ value[:, arrived].reshape(16, 41, -1)).min(0).reshape(41, 16, 16)
        change = cost[:, None] + ahead.transpose(2, 0, 1) - value
        if np.ptp(change) / 2 < TOLERANCE * change.min():
            return float(change.max() + change.min()) / 2
        value += change


def airline() -> float:
    """Backward induction on the seats alone: a request is taken if its fare passes the worth of its seats."""
    fares = ((100, 250), (120, 300), (180, 450))
    early, late = ((0.18, 0.02), (0.16, 0.02), (0.15, 0.02)), ((0.05, 0.12), (0.05, 0.11), (0.04, 0.08))
    value = np.zeros((101, 101), np.float32)
    sales = ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]), (np.s_[1:, 1:], np.s_[:-1, :-1]))
    for step in range(498, -1, -1):
        worths = [value[before] - value[after] for before, after in sales]
        for (before, _), worth, (low, high), chances in zip(
            sales, worths, fares, late if step >= 300 else early, strict=True
        ):
            value[before] += chances[0] * np.maximum(low - worth, 0) + chances[1] * np.maximum(high - worth, 0)
    return float(value[100, 100])


def gas_storage(points: int = 101) -> float:
    """Backward induction. The value is concave in the gas stored, so the policy is two levels: to fill and to sell."""
    stored, surprise = np.linspace(0, 100, points), np.linspace(-0.8, 0.8, 2 * max(14, points // 10) + 1)
    chain = np.exp(-0.5 * ((surprise - 0.97 * surprise[:, None]) / 0.04) ** 2)
    chain *= np.exp(-0.05 / 365) / chain.sum(1, keepdims=True)
    cell, nodes, rows = stored[1], np.arange(points), points * np.arange(len(surprise))[:, None]
    lowest, highest = nodes - (1 + 0.02 * stored) / cell, nodes + (1.5 - 0.007 * stored) / cell
    value, level, fee = np.zeros((len(surprise), points)), 3 * cell * np.exp(surprise)[:, None], 0.02 * cell
    for step in range(364, -1, -1):
        ahead, price = chain @ value, level * np.exp(-0.2 * np.sin(2 * np.pi * step / 365))
        fill, sell = ((ahead - cost * nodes).argmax(1)[:, None] for cost in (price + fee, price - fee))
        target = np.minimum(np.maximum(nodes, np.minimum(fill, highest)), np.maximum(sell, lowest))
        below = np.minimum(target.astype(np.intp), points - 2)
        low, moved = ahead.take(rows + below), target - nodes
        value = low + (target - below) * (ahead.take(rows + below + 1) - low) - price * moved - fee * np.abs(moved)
    return float(value[len(surprise) // 2, 0])


def two_assets(points: int = 24) -> float:
    """Modified policy iteration in two stages: endogenous consumption for each illiquid holding, then the deposit."""
    income, chain = rouwenhorst(0.9, 0.2, 5)
    spacing, spread = np.linspace(0, 1, points) ** 2, np.linspace(-1, 1, 2 * points + 1)
    liquid, illiquid, cash = 10 * spacing, 30 * spacing, 0.05 + 16 * np.linspace(0, 1, 2 * points) ** 2
    # The axes are income, illiquid, liquid and deposit.
    grown, rows = 1.04 * illiquid[:, None, None], points * np.arange(5)[:, None, None, None]
    held = np.clip(grown + 2 * spread * np.abs(spread), 0, 30)
    earned = np.exp(income)[:, None, None, None] + 1.01 * liquid[:, None]
    left = earned - (held - grown) - 0.2 * (held - grown) ** 2
    (row, up), (column, along) = locate(illiquid, held), locate(cash, left)
    row, up = np.broadcast_arrays(rows + row, up, left)[:2]

    def corners(row: Array, up: Array, column: Array, along: Array, width: int) -> tuple[Array, Array]:
        first = row * width + column
        shares = [(1 - up) * (1 - along), (1 - up) * along, up * (1 - along), up * along]
        return np.array([first, first + 1, first + width, first + width + 1]), np.array(shares)

    def read(table: Array, nodes: Array, shares: Array) -> Array:
        return (table.take(nodes) * shares).sum(0)

    def expected(value: Array) -> Array:
        return (0.95 * chain @ value.reshape(5, -1)).reshape(value.shape)

    def chosen(options: Array, best: Array) -> Array:
        return np.take_along_axis(options, best, -1)[..., 0]

    nodes, shares = corners(row, up, column, along, len(cash))
    at_start = interpolation_matrix(illiquid, np.array(2.0)), interpolation_matrix(liquid, np.array(1.0))
    value, last = -20 / (0.5 + 0.5 * np.exp(income)[:, None, None] + 0.05 * (illiquid[:, None] + liquid)), np.inf
    while True:
        # The reciprocal of a value is nearly linear in wealth.
        worth, saved = best_saving(cash, liquid, expected(value))
        best = np.where(left > 0.05, read(1 / worth, nodes, shares), 0).argmin(-1)[..., None]
        saved = read(saved, chosen(nodes, best[None]), chosen(shares, best[None]))
        reward = -1 / (chosen(left, best) - saved)
        following = corners(chosen(row, best), chosen(up, best), *locate(liquid, saved), points)
        for _ in range(25):
            value = reward + 1 / read(1 / expected(value), *following)
        start = float(1 / (at_start[0] @ (1 / value[2]) @ at_start[1]))
        if abs(start - last) < TOLERANCE * abs(start):
            return start
        last = start


def admission() -> float:
    """Policy iteration with the speed in closed form, and direct solves."""
    fee, arrives, fastest, discount = np.array([40, 20, 8]), np.array([0.15, 0.2, 0.25]), 0.4, 0.999
    jobs = np.arange(201)
    value = -(jobs**2) / 10
    while True:
        burden = -discount * np.diff(value)
        admitted = fee > np.r_[burden, np.inf][:, None]
        speed = np.clip(fastest * np.r_[0, burden] / 10, 0, 1)
        up, down = admitted @ arrives, fastest * speed
        moves = np.diag(1 - up - down) + np.diag(up[:-1], 1) + np.diag(down[1:], -1)
        last, value = value[0], policy_value(admitted @ (arrives * fee) - 0.05 * jobs - 5 * speed**2, moves, discount)
        if abs(value[0] - last) < TOLERANCE * abs(value[0]):
            return float(value[0])


def entry_exit() -> float:
    """Smoothed value iteration, one chain at a time, stopped by MacQueen's bounds."""
    (demand, demand_chain), (costs, cost_chain) = rouwenhorst(0.9, 0.2, 51), rouwenhorst(0.8, 0.1, 31)
    incumbent, discount = np.arange(2)[:, None, None], 0.95
    profit = 2 * np.exp(demand[:, None] - costs) - 2.5 - 6 * (1 - incumbent)
    value = np.zeros_like(profit)
    while True:
        out, active = discount * demand_chain @ value @ cost_chain.T
        change = np.logaddexp(out + incumbent, active + profit) - value
        value += change
        low, high = value[0, 25, 15] + discount / (1 - discount) * np.array([change.min(), change.max()])
        if (high - low) / 2 < TOLERANCE * abs(low):
            return float(low + high) / 2


MODELS = {
    model.__name__: model
    for model in (
        labour_growth,
        firm_investment,
        job_search,
        retirement,
        lost_sales,
        airline,
        gas_storage,
        two_assets,
        admission,
        entry_exit,
    )
}

if __name__ == "__main__":
    began = time.perf_counter()
    found = MODELS[sys.argv[1]](*map(int, sys.argv[2:]))
    print(found, time.perf_counter() - began, sep="\n")
