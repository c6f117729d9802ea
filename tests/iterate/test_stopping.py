"""Each stopping rule alone, on made-up progress."""

import numpy as np
import pytest
import yaml
from conftest import SMALL_PROBLEMS
from solving import classics, solve

from dpcli.iterate.convergence import Progress
from dpcli.iterate.drift import NoNetDrift, Stalled
from dpcli.iterate.operator import Change
from dpcli.iterate.stopping import MeanWithinTolerance, PolicySettled, RoundingFloor, Stop, SweepBudget, WithinTolerance
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Traits
from dpcli.model.step import Model
from dpcli.spec.load import load_problem


def traits(**changes):
    problem = load_problem(yaml.safe_load(SMALL_PROBLEMS["ridge"]), {"solver": {}} | changes)
    return Traits(Model(problem), nodes=100, diameter=100, scan=1, plans=2)


def progress(sweep=1, size=1.0, start=10.0, **more):
    given = {"scale": 10.0, "error": size, "target": 1e-5} | more
    return Progress(sweep, Change(-size, size, size), np.array([start]), size=size, **given)


def first_stop(rule, each, most=5000):
    return next(((k, stop) for k in range(1, most) if (stop := rule.check(each(k)))), (None, None))


def test_within_tolerance():
    assert WithinTolerance().check(progress(size=2e-5)) is None
    assert WithinTolerance().check(progress(size=9e-6)) == Stop("tolerance", error=9e-6)


def test_the_mean_is_enough_and_says_what_is_left():
    rule = MeanWithinTolerance(1e-3)
    assert rule.check(progress(mean_error=0.011)) is None
    assert rule.check(progress(mean_error=0.009)) == Stop("mean-error", error=0.009)


def test_rounding_ends_it_only_where_it_hides_nothing():
    rule, tiny = (
        RoundingFloor(traits(**{"cost.stop": [{"when": "x > 0.9"}]}), Tolerance()),
        {"size": 1e-3, "error": 1.0},
    )
    assert rule.check(progress(**tiny, rounding=1e-4, starts_are_still=True)) is None
    assert rule.check(progress(**tiny, rounding=1e-3)) is None
    assert rule.check(progress(**tiny, rounding=1e-3, starts_are_still=True)) == Stop("rounding")
    assert rule.check(progress(**tiny, rounding=1e-3, target=0.01)).outcome == "limit"


def test_rounding_above_a_stated_tolerance_is_a_limit():
    stop = RoundingFloor(traits(), Tolerance(stated=1e-20)).check(progress(size=1e-15, rounding=1e-15))
    assert stop.outcome == "limit" and "stopped falling" in stop.warning


def test_the_budget():
    sweep, stop = first_stop(SweepBudget(40), progress)
    assert (sweep, stop.outcome, stop.outright) == (40, "limit", True)


@pytest.mark.parametrize(
    ("costs", "value", "sweep"), [([9, 9, 9], 10, 42), ([9, 8, 7, 7, 7], 10, 70), ([9] * 9, 9.5, None)]
)
def test_a_policy_has_settled_when_it_stops_gaining_and_beats_its_promise(costs, value, sweep):
    left = iter(costs)
    assert first_stop(PolicySettled(lambda: (next(left), value), 0.9), progress, 100)[0] == sweep


def stalled(some_drift=True, tolerance=None, **changes):
    return Stalled(traits(**changes), tolerance or Tolerance(), lambda: some_drift)


def test_shrinking_changes_never_stall():
    assert first_stop(stalled(discount=1), lambda k: progress(k, 0.9999**k, start=k)) == (None, None)


def test_a_steady_drift_at_the_starts_is_unbounded():
    sweep, stop = first_stop(stalled(discount=1), lambda k: progress(k, start=k))
    assert (sweep, stop.rule, stop.outcome, stop.drifts) == (512, "drift", "unbounded", True)


def test_a_drift_elsewhere_leaves_the_starts_converged():
    stop = first_stop(stalled(discount=1), progress)[1]
    assert (stop.rule, stop.outcome) == ("drift-elsewhere", "converged") and "unbounded" in stop.warning
    assert first_stop(stalled(False, discount=1), progress)[1].rule == "stalled"


@pytest.mark.parametrize(
    ("size", "stated", "outcome"), [(1.0, None, "limit"), (1e-3, None, "converged"), (1e-3, 1e-5, "limit")]
)
def test_a_stall_under_a_discount_is_judged_by_its_size(size, stated, outcome):
    stop = first_stop(stalled(tolerance=Tolerance(stated=stated)), lambda k: progress(k, size))[1]
    assert (stop.rule, stop.outcome) == ("stalled", outcome)


def test_a_restart_forgets_the_windows():
    rule = stalled(discount=1)
    first_stop(rule, progress, 500)
    rule.restart(500)
    assert first_stop(rule, lambda k: progress(500 + k))[0] == 512


@pytest.mark.parametrize(("moving", "start_moves", "ends"), [(10, False, True), (10, True, False), (500, False, False)])
def test_a_few_nodes_may_drift_for_ever_if_the_starts_do_not(moving, start_moves, ends):
    values = np.zeros(1000)

    def each(sweep):
        values[:moving] = sweep
        return progress(sweep, start=sweep * start_moves)

    rule = NoNetDrift(1.0, Tolerance(mean_share=1e-3), lambda: (values, values == values), lambda: 0)
    assert first_stop(rule, each, 500)[1] == (Stop("no-net-drift") if ends else None)


def test_a_slight_drift_that_outlasted_a_coarser_resolution_counts_as_error():
    rule = NoNetDrift(1.0, Tolerance(mean_share=1e-3), lambda: (np.zeros(9), np.ones(9, bool)), lambda: 50_000)
    stop = first_stop(rule, lambda sweep: progress(sweep, start=1e-7 * sweep), 500)[1]
    assert stop.error == pytest.approx(5e-3)


@pytest.mark.parametrize(
    ("spec", "options", "status", "rule"),
    [
        (SMALL_PROBLEMS["drift"], {}, "converged", "tolerance"),
        (SMALL_PROBLEMS["drift"], {"max_sweeps": 3}, "limit", "max_sweeps"),
        (SMALL_PROBLEMS["drift"], {"max_seconds": 1e-9}, "limit", "max_seconds"),
        (SMALL_PROBLEMS["coins"], {}, "converged", "horizon"),
        (classics()["jugs_impossible"]["spec"], {}, "unbounded", "drift"),
        (classics()["cake_log"]["spec"], {}, "converged", "accuracy"),
        ("car_on_hill", {"method": "adaptive-grid", "max_states": 500}, "converged", "max_states"),
        ("lqg", {"method": "lqr"}, "converged", "riccati"),
    ],
)
def test_the_summary_names_the_rule(spec, options, status, rule):
    assert solve(spec, status=status, **options).summary()["stopped_by"] == rule
