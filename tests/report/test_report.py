import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest

import dpcli
from dpcli import api
from dpcli.report.atlas import MOST_NUMBERS, atlas, dimensions
from dpcli.spec.load import load_problem

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- <b>%{x}</b> & θ'
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"

pytestmark = pytest.mark.usefixtures("workdir")


def chain(count, **more):
    """Linear-quadratic, with `count` states."""
    names = [f"x{k}" for k in range(count)]
    system = {
        "states": {name: {"range": [-2, 2], "edge": "extend"} for name in names},
        "actions": {"u": {"range": [-50, 50]}},
        "next": {name: f"0.8 * {name} + 0.2 * {feed}" for name, feed in zip(names, [*names[1:], "u"], strict=True)},
    }
    cost = {"running": " + ".join(f"{name}^2" for name in [*names, "u"])}
    return {"system": system, "cost": cost, "discount": 0.9, "starts": [dict.fromkeys(names, 1)], **more}


def revived(entry):
    dtype = next(iter(entry), None)
    return np.frombuffer(b64decode(entry[dtype]), dtype) if dtype in ("<f4", "<f8") else entry


def read(file):
    """The markup that a person sees, and the data that is drawn."""
    text = Path(file).read_text(encoding="utf-8")
    markup, data = re.search(r'<main>(.*?)</main>\s*<script id="data"[^>]*>(.*?)</script>', text, re.DOTALL).groups()
    return markup, json.loads(data, object_hook=revived)


def report_of(spec, changes=None, **options):
    run = dpcli.solve(spec, changes, threads=1, **options)
    return run, *read(run.folder / "report.html")


def states_of(view):
    """Every point of a view, in the order of its fields, as rows."""
    rows = []
    for stops in view["slices"]:
        fixed = {s["dimension"]: view["nodes"][s["dimension"]][i] for s, i in zip(view["sliders"], stops, strict=True)}
        mesh = np.meshgrid(*(view["nodes"][k] for k in view["plane"]))
        places = fixed | {k: x.ravel() for k, x in zip(view["plane"], mesh, strict=True)}
        rows.append(np.column_stack(np.broadcast_arrays(*(places[k] for k in sorted(places)))))
    return np.vstack(rows)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails on any console error, and on any request but for the file itself."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )
    yield lambda file: (page.goto(Path(file).absolute().as_uri()), page)[1]
    page.close()
    assert not faults


def test_the_maps_hold_the_runs_values_at_every_step():
    run, markup, data = report_of("coins.yaml")
    assert "really earns" in markup and "toss</td>" in markup and "w - (move == tip)" in markup
    for view in data["atlas"]["views"]:
        heads, step = states_of(view).T
        assert view["fields"][0] == pytest.approx([run.value([x], int(n)) for x, n in zip(heads, step, strict=True)])
    low, _, median, _, high = data["journeys"][0]["bands"]["series"][0]
    assert (low[0], high[0], median[-1]) == (0, 0, 2) and low[-1] <= 1 and high[-1] >= 3


def test_infeasible_states_and_stops_have_no_action():
    _, markup, data = report_of("ridge.yaml", {"starts": [{"x": 0.9}]})
    (view,) = data["atlas"]["views"]
    x, (value, action) = view["nodes"][0], view["fields"]
    assert np.isinf(value[abs(x) > 0.55]).all() and np.isfinite(value[abs(x) < 0.45]).all()
    assert np.array_equal(np.isnan(action), np.isinf(value)) and "no policy keeps to the constraints" in markup
    _, _, data = report_of("walk.yaml")
    np.testing.assert_array_equal(data["atlas"]["views"][0]["fields"][1], [np.nan, *[-1] * 10])
    assert data["journeys"][0]["series"][0].tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    "count, nodes, more", [(1, 10**6, {"horizon": 10**4}), (2, 9000, {}), (4, 60, {}), (12, 9, {"period": 9})]
)
def test_any_grid_fits_the_budget(count, nodes, more):
    problem = load_problem(chain(count, **more))
    dims = dimensions(problem, [np.linspace(-2, 2, nodes)] * count)
    drawn = atlas(problem, dims, [{}, {}], lambda states, step: np.array([states[0], states[-1] + step]), np.inf)
    views = json.loads(json.dumps(drawn["views"]), object_hook=revived)
    assert sum(2 * len(view["fields"][0]) for view in views) <= MOST_NUMBERS
    for view in views:
        points = states_of(view)
        np.testing.assert_allclose(view["fields"][1], points[:, count - 1 :].sum(axis=1), rtol=1e-6, atol=1e-6)
        assert all(view["nodes"][k][[0, -1]].tolist() == dims[k].nodes[[0, -1]].tolist() for k in view["plane"])


@pytest.mark.parametrize(
    "status, changes",
    [
        ("not-a-number", {"cost.running": "sqrt(x - 3)"}),
        ("unbounded", {"system.next.x": "x", "cost": {"running": 1}}),
        ("limit", {"solver.max_sweeps": 1}),
        ("converged", {"starts": [], "system.actions": {}, "system.next.x": "x - 1"}),
    ],
)
def test_every_status_has_a_page(status, changes):
    run, markup, data = report_of("walk.yaml", changes)
    assert run.status == status and f">{status}</span>" in markup
    assert ("atlas" in data) == (status != "not-a-number")
    assert read(api.write_report(run.folder))[0].count("<section>") == markup.count("<section>")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_small_budget_still_gives_every_view(count):
    problem = load_problem(chain(count))
    drawn = atlas(problem, dimensions(problem), [{}], lambda states, step: states[:1], 200)
    for view in json.loads(json.dumps(drawn["views"]), object_hook=revived):
        assert view["fields"][0] == pytest.approx(states_of(view)[:, 0]) and 9 <= len(view["fields"][0]) <= 200


def test_only_dp_report_refines():
    run, _, data = report_of(chain(1, grid={"x0": 5}), {"solver.policy": "nearest"}, method="value-iteration")
    assert "refined" not in data["journeys"][0]
    (journey,) = read(api.write_report(run.folder))[1]["journeys"]
    assert journey["refined"]["cost"] < journey["cost"]


def test_sliders_move_the_map_and_text_stays_text(visit):
    run, _, _ = report_of(chain(8, description=HOSTILE), method="lqr")
    page = visit(run.folder / "report.html")
    assert page.inner_text(".description") == HOSTILE and page.locator("main img").count() == 0

    def assert_map_is_at(rest):
        x, y, z = page.evaluate(
            "m = document.querySelector('#atlas .chart').data[0], [m.x[2], m.y[1], m.customdata[1][2]]"
        )
        assert z == pytest.approx(run.value([x, y, *rest]), rel=1e-6)

    assert_map_is_at([1] * 6)
    page.get_by_role("slider").nth(0).press("Home")
    assert_map_is_at([-2, 1, 1, 1, 1, 1])
    page.get_by_role("slider").nth(2).press("End")
    assert_map_is_at([1, 1, 2, 1, 1, 1])


@pytest.mark.slow
def test_curves_bands_and_words_draw(visit):
    page = visit(dpcli.solve("coins.yaml").folder / "report.html")
    assert "toss" in page.inner_text("#atlas") and page.locator("#journeys .js-fill").count() >= 2
    page.get_by_role("button", name="heads", exact=True).click()
    page.get_by_role("slider").press("End")
    assert page.evaluate("document.querySelector('#atlas .chart').data[0].y[0]") == pytest.approx(5.5)


def test_a_comparison_maps_the_difference_between_grids(visit):
    for folder, nodes, weight in (("a", 21, 1), ("<b>", 34, 3)):
        dpcli.solve("ridge.yaml", {"grid.x": nodes, "cost.running": weight}, output=folder, report=False)
    api.compare("a", "<b>", "a/summary.json", max_regression="1%", output="page")
    markup, data = read("page/comparison.html")
    assert ">failed<" in markup and "<b>" not in markup
    view = data["maps"][0]["atlas"]["views"][0]
    x, gap = view["nodes"][0], view["fields"][0]
    assert gap[abs(x) < 0.4] == pytest.approx(4, abs=0.01) and (gap[abs(x) > 0.6] == np.inf).all()
    page = visit("page/comparison.html")
    assert page.locator("#costs .point").count() >= 3 and page.locator("#maps .chart").count() == 2
