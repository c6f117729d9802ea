"""The states that `random-states` has kept, each with its local model and the path that the model came from."""

import math
from collections.abc import Sequence

import numpy as np

from dpcli.expr.operations import Array
from dpcli.local.table import LocalTable, neighbours_of
from dpcli.model.circles import shortest
from dpcli.simulate.rollout import Episodes
from dpcli.trajectory.ddp import Path
from dpcli.trajectory.quadratic_models import Models
from dpcli.trajectory.seeds import Landing, pin, spent_before
from dpcli.trajectory.splice import Splice

OFFERED = 48
"""States of one path that are considered for keeping."""
FAINT = 0.02


class Library:
    """Row i lies at step `places[i, 1]` of the path `paths[places[i, 0]]`. Row 0 is the cheapest equilibrium, and
    stays; the other equilibria may be beaten like any kept state."""

    def __init__(self, landing: Landing, capacity: int, by_coverage: bool) -> None:
        self.landing, self.capacity, self.by_coverage = landing, capacity, by_coverage
        self.problem = landing.local.model.problem
        self.paths = {key: equilibrium.point[None] for key, equilibrium in enumerate(landing.equilibria)}
        places = np.array([(key, 0) for key in self.paths])
        self.replace(Models.joined([equilibrium.as_models() for equilibrium in landing.equilibria]), places)

    def replace(self, models: Models, places: Array) -> None:
        self.models, self.places, self.table = models, places, LocalTable(self.problem, models)
        self.paths = {key: self.paths[key] for key in np.unique(places[:, 0]).tolist()}

    def onward(self, row: int) -> Array:
        """The points of the path from a kept state to the equilibrium."""
        return self.paths[self.places[row, 0]][self.places[row, 1] :]

    def models_of(self, paths: Sequence[Path]) -> list[Models]:
        """Along each path, while its steps count: where the discount hides the cost, it is only on its way to rest."""
        discount = self.landing.local.model.discount.data
        steps = int(math.log(FAINT) / math.log(max(discount, 1e-9))) + 1 if discount < 1 else None
        along = self.landing.optimizer.models([self.landing.unpinned(path) for path in paths])
        return [models[:steps] for models in along]

    def add(self, paths: Sequence[Path], tolerance: float, limit: float) -> int:
        """Keep the states of `paths` that the models kept so far get wrong by more than `tolerance`, or that are far
        from every kept state, if their values are within `limit` of the equilibrium's. Returns how many paths had
        any."""
        paths, surprises = [path for path in paths if self.landing.arrives(path)], 0
        fresh, places = self.models[:0], [self.places]
        for path, along in zip(paths, self.models_of(paths), strict=True):
            steps = np.arange(0, len(along), max(1, len(along) // OFFERED))
            steps = steps[np.abs(along.values[steps] - self.landing.local.value) <= limit]
            steps = steps[self._worth_keeping(along[steps], fresh, tolerance)]
            surprises += len(steps) > 0
            steps, key = steps[: max(0, self.capacity - len(self.models) - len(fresh))], max(self.paths) + 1
            self.paths[key], fresh = path.points, Models.joined([fresh, along[steps]])
            places.append(np.column_stack([np.full(len(steps), key), steps]))
        self.replace(Models.joined([self.models, fresh]), np.vstack(places))
        return surprises

    def _worth_keeping(self, offered: Models, fresh: Models, tolerance: float) -> list[int]:
        circles, units, states = self.table.circles, self.table.nearest.units, offered.states
        distance, rows = (part[:, 0] for part in self.table.nearest(states))
        predicted, kept = self.models.predicted(rows, states, circles), []

        def consult(models: Models) -> None:
            gaps = np.linalg.norm(shortest(states[:, None] - models.states, circles) / units, axis=2)
            nearer = gaps.min(axis=1) < distance
            predicted[nearer] = models.predicted(gaps.argmin(axis=1), states, circles)[nearer]
            distance[nearer] = gaps.min(axis=1)[nearer]

        if len(fresh):
            consult(fresh)
        spacing = 0.5 * self.capacity ** (-1 / len(units))
        for i in range(len(offered)):
            wrong = distance[i] > spacing if self.by_coverage else abs(predicted[i] - offered.values[i]) > tolerance
            if wrong and distance[i] > 1e-3 * spacing:
                kept.append(i)
                consult(offered[i : i + 1])
        return kept

    def drop_up_to(self, rows: Sequence[int]) -> None:
        """Forget these states, and those before them on their paths, which lead through them."""
        beaten = np.zeros(len(self.places), bool)
        for key, step in self.places[list(rows)]:
            beaten |= (self.places[:, 0] == key) & (self.places[:, 1] <= step)
        self.replace(self.models[~beaten], self.places[~beaten])

    def drop_at(self, states: Sequence[Array]) -> None:
        """Make room for better models at exactly these states."""
        distances, rows = self.table.nearest(np.reshape(states, (-1, len(self.table.circles))))
        self.drop_up_to(rows[(distances < 1e-9) & (rows > 0)].tolist())

    def clear_of(self, others: Models) -> Models:
        """The kept states but the first, less those that stand among `others` and would take their place."""
        if len(others) < 2:
            return self.models[1:]
        nearest = neighbours_of(self.problem, others.states)
        distances, rows = nearest(self.models.states[1:])
        return self.models[1:][distances[:, 0] > nearest(others.states, 2)[0][rows[:, 0], 1]]

    def sample(self, generator: np.random.Generator, count: int, limit: float) -> Array:
        """Uniform states, each drawn toward the nearest kept state until its value is expected to be within `limit`."""
        low, high = self.problem.ranges
        targets = generator.uniform(low, high, (count, len(low)))
        rows = self.table.nearest(targets)[1][:, 0]
        away = shortest(targets - self.models.states[rows], self.table.circles)
        for _ in range(30):
            predicted = self.models.predicted(rows, self.models.states[rows] + away, self.table.circles)
            away[np.abs(predicted - self.landing.local.value) > limit] *= 0.7
        states, wraps = self.models.states[rows] + away, self.table.circles > 0
        return np.where(wraps, low + (states - low) % np.where(wraps, high - low, 1), states)

    def joining(self, episodes: Episodes, column: int, earliest: int = 0) -> Splice:
        """A recorded rollout, up to where it looks best to leave it for the path of a kept state."""
        assert episodes.paths is not None
        model, steps = self.landing.local.model, episodes.steps[column]
        states, (spent, weights) = episodes.paths.states[: steps + 1, :, column], spent_before(model, episodes, column)
        times = np.arange(min(earliest, steps), steps + 1, 1 + steps // 128)
        rows = self.table.nearest(states[times])[1][:, 0]
        away = shortest(states[times] - self.models.states[rows], self.table.circles)
        ahead = np.maximum(self.models.predicted(rows, states[times], self.table.circles), self.models.values[rows])
        totals = spent[times] + weights[times] * ahead + away**2 @ np.diag(pin(self.landing.optimizer)) / 2
        best = np.argmin(np.nan_to_num(totals, nan=np.inf))
        before = np.hstack([states[: times[best]], episodes.paths.actions[: times[best], :, column]])
        return Splice(states[0], before, self.onward(rows[best]))

    def disagreements(self, tolerance: float, tried: set[tuple[int, ...]], count: int) -> list[tuple[int, int]]:
        """Up to `count` untried pairs of a kept state and a neighbour whose model promises it a lower value."""
        models, every = self.models, np.arange(len(self.models))[:, None]
        distance, rows = self.table.nearest(models.states, 6)
        promise = models.values[:, None] - models.predicted(rows, models.states[:, None], self.table.circles)
        # A promise from afar, or one that rests on a steep fall, is seldom kept.
        doubt = np.abs(models.values[rows] - models.values[:, None] + promise)
        open_ = (promise > tolerance) & (self.places[rows, 0] != self.places[every, 0]) & (every > 0)
        score = np.where(open_, promise / (doubt + promise + tolerance) / (distance + 1e-9), 0)
        pairs: dict[int, tuple[int, int]] = {}
        for flat in np.argsort(-score, axis=None, kind="stable")[: open_.sum()].tolist():
            row, other = flat // rows.shape[1], int(rows.flat[flat])
            key = (*self.places[row].tolist(), int(self.places[other, 0]))
            if key not in tried and key[0] not in pairs:
                tried.add(key)
                pairs[key[0]] = row, other
            if len(pairs) == count:
                break
        return list(pairs.values())
