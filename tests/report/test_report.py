import json
import re
import shutil
from base64 import b64decode
from itertools import combinations, product
from pathlib import Path
from urllib.parse import unquote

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


def nodes_of(drawn, block):
    return [block["nodes"].get(str(k), [dim["home"]]) for k, dim in enumerate(drawn["dimensions"])]


def states_of(drawn, block):
    """Every point of a block, in the order of its fields, as rows."""
    return np.array(list(product(*nodes_of(drawn, block)[::-1])))[:, ::-1]


def as_on_the_page(drawn):
    return json.loads(json.dumps(drawn), object_hook=revived)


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
    pages, faults = [], []

    def opened(file, **device):
        pages.append(page := browser.new_page(**device))
        watch(page, faults)
        page.goto(Path(file).absolute().as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert not faults


def watch(page, faults):
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )


def test_the_maps_hold_the_runs_values_at_every_step():
    run, markup, data = report_of("coins.yaml")
    assert "really earns" in markup and "toss</td>" in markup and "w - (move == tip)" in markup
    for view in data["atlas"]["blocks"]:
        heads, step = states_of(data["atlas"], view).T
        assert view["fields"][0] == pytest.approx([run.value([x], int(n)) for x, n in zip(heads, step, strict=True)])
    low, _, median, _, high = data["journeys"][0]["bands"]["series"][0]
    assert (low[0], high[0], median[-1]) == (0, 0, 2) and low[-1] <= 1 and high[-1] >= 3


def test_infeasible_states_and_stops_have_no_action():
    _, markup, data = report_of("ridge.yaml", {"starts": [{"x": 0.9}]})
    (view,) = data["atlas"]["blocks"]
    x, (value, action) = view["nodes"]["0"], view["fields"]
    assert np.isinf(value[abs(x) > 0.55]).all() and np.isfinite(value[abs(x) < 0.45]).all()
    assert np.array_equal(np.isnan(action), np.isinf(value)) and "no policy keeps to the constraints" in markup
    _, _, data = report_of("walk.yaml")
    np.testing.assert_array_equal(data["atlas"]["blocks"][0]["fields"][1], [np.nan, *[-1] * 10])
    assert data["journeys"][0]["series"][0].tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    "count, nodes, more",
    [(1, 10**6, {"horizon": 10**4}), (2, 9000, {}), (4, 60, {}), (3, 90, {"horizon": 56}), (12, 9, {"period": 9})],
)
def test_any_grid_fits_the_budget(count, nodes, more):
    problem = load_problem(chain(count, **more))
    dims = dimensions(problem, [np.linspace(-2, 2, nodes)] * count)
    drawn = atlas(problem, dims, [{}, {}], lambda states, step: np.array([states[0], states[-1] + step]), np.inf)
    drawn = as_on_the_page(drawn)
    assert sum(2 * len(block["fields"][0]) for block in drawn["blocks"]) <= MOST_NUMBERS
    for block in drawn["blocks"]:
        points = states_of(drawn, block)
        np.testing.assert_allclose(block["fields"][1], points[:, count - 1 :].sum(axis=1), rtol=1e-6, atol=1e-6)
        assert all(x[[0, -1]].tolist() == dims[int(k)].nodes[[0, -1]].tolist() for k, x in block["nodes"].items())
    for pair in combinations(map(str, range(len(dims))), 2):
        assert any(set(pair) <= block["nodes"].keys() for block in drawn["blocks"])
    if more.get("horizon") == 56:
        assert len(drawn["blocks"][0]["nodes"]["3"]) == 56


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
    for block in (drawn := as_on_the_page(drawn))["blocks"]:
        assert (
            block["fields"][0] == pytest.approx(states_of(drawn, block)[:, 0]) and 9 <= len(block["fields"][0]) <= 200
        )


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


def test_curves_bands_and_words_draw(visit):
    page = visit(dpcli.solve("coins.yaml").folder / "report.html")
    assert "toss" in page.inner_text("#atlas") and page.locator("#journeys .js-fill").count() >= 2
    page.get_by_label("across").select_option("heads")
    page.get_by_label("up").select_option("(a curve)")
    page.get_by_role("slider").press("End")
    assert page.evaluate("document.querySelector('#atlas .chart').data[0].y[0]") == pytest.approx(5.5)


def test_the_long_run_and_the_bound_are_charts_with_keys(visit):
    run = dpcli.solve("inventory")
    page = visit(run.folder / "report.html")
    places, shares = page.evaluate("m = document.querySelector('#masses .chart').data[0], [m.x, m.y]")
    assert np.dot(places, shares) == pytest.approx(run.distribution().mean(run.problem.state_names[0]), rel=0.02)
    assert "share of the time" in page.inner_text("#masses .key")
    run = dpcli.solve("two_valleys", {"horizon": 3})
    page = visit(run.folder / "report.html")
    last = page.evaluate("document.querySelector('#bound .chart').data[0].y.at(-1)")
    assert last == pytest.approx(run.summary["starts"][0]["bound"]) and "standard errors" in page.inner_text("#bound")


def test_a_comparison_maps_the_difference_between_grids(visit):
    for folder, nodes, weight in (("a", 21, 1), ("<b>", 34, 3)):
        dpcli.solve("ridge.yaml", {"grid.x": nodes, "cost.running": weight}, output=folder, report=False)
    api.compare("a", "<b>", "a/summary.json", max_regression="1%", output="page")
    markup, data = read("page/comparison.html")
    assert ">failed<" in markup and "<b>" not in markup
    view = data["maps"][0]["atlas"]["blocks"][0]
    x, gap = view["nodes"]["0"], view["fields"][0]
    assert gap[abs(x) < 0.4] == pytest.approx(4, abs=0.01) and (gap[abs(x) > 0.6] == np.inf).all()
    page = visit("page/comparison.html")
    assert page.locator("#costs .point").count() >= 3 and page.locator("#maps .chart").count() == 2


COARSE_CART = {"grid": {"x": 7, "v": 7, "theta": 9, "omega": 9}, "solver.max_sweeps": 30, "solver.policy": "auto"}
MAPS = "[...document.querySelectorAll('#atlas .chart')].map(({ data: [m] }) => [m.x, m.y, m.customdata])"
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
OVERPRINTED = """() => [...document.querySelectorAll('.chart')].flatMap((chart) => {
  const apart = (a, b) => a.right <= b.left + 1 || b.right <= a.left + 1 || a.bottom <= b.top + 3 || b.bottom <= a.top + 3;
  const parts = [...chart.querySelectorAll('.xtick text, .ytick text, .colorbar text, .modebar, .nsewdrag')];
  const boxes = parts.map((part) => part.getBoundingClientRect());
  return parts.flatMap((part, i) => boxes.slice(0, i).some((box) => !apart(box, boxes[i])) ? [chart.caption.title + part.textContent] : []);
})"""  # noqa: E501


def test_any_two_states_show_the_action_that_the_policy_takes(visit):
    run, _, _ = report_of("cart_pole", COARSE_CART)
    page, names = visit(run.folder / "report.html"), run.problem.state_names
    page.get_by_role("slider").nth(1).press("ArrowRight")
    at = {"x": 0, "v": 0, "theta": 0.25, "omega": 0.75}
    for across, up in combinations(names, 2):
        page.get_by_label("across").select_option(across)
        page.get_by_label("up").select_option(up)
        x, y, actions = page.evaluate(MAPS)[1]
        states = np.array([[(at | {across: a, up: b})[name] for name in names] for b in y for a in x])
        drawn = np.array(actions, float).ravel()
        assert np.isfinite(drawn).sum() > 5
        np.testing.assert_allclose(drawn[drawn == drawn], run.action(states[drawn == drawn])[:, 0], atol=1e-3)
    with page.expect_download() as saving:
        page.locator("#atlas [data-title^=Download]").nth(1).dispatch_event("click")
    assert saving.value.suggested_filename == "cart_pole_Policy_force_omega_by_theta_x=0_v=0.png"
    figure = page.evaluate("Plotly.toImage(figureOf(document.querySelectorAll('.chart')[1]), {format: 'svg'})")
    for words in ("cart_pole: Policy: force", "x = 0, v = 0", "theta", "omega", "infeasible", "start"):
        assert f">{words}<" in unquote(figure)


def test_the_put_on_a_phone_in_the_dark(visit):
    run, _, data = report_of("american_put")
    (block,) = data["atlas"]["blocks"]
    (price, step), action = states_of(data["atlas"], block).T, block["fields"][1]
    assert (action[price > 120] == np.inf).all() and (action[(price < 30) & (step > 0)] == 1).all()
    assert (action[(price > 40) & (price < 43)] == 0).all()
    page = visit(run.folder / "report.html", color_scheme="dark", **PHONE)
    for mark in ("no decision", "start", "end", "90% of episodes", "one episode", "residual"):
        assert mark in " ".join(page.locator(".key").all_inner_texts())
    assert page.evaluate("getComputedStyle(document.querySelector('section')).backgroundColor") == "rgb(27, 33, 42)"
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('td')].map((x) => x.getBoundingClientRect().right))")
        < 390
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 390 and not page.evaluate(OVERPRINTED)
    page.get_by_label("across").select_option("s")
    page.get_by_label("up").select_option("(a curve)")
    assert page.get_by_role("slider").get_attribute("max") == "49" and not page.evaluate(OVERPRINTED)
    page.evaluate("document.querySelector('.chart').scrollIntoView()")
    before, finger = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in [("touchStart", 280), *(("touchMove", y) for y in range(260, 80, -20))]:
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    page.wait_for_function(f"() => scrollY > {before + 100}", timeout=5000)


def test_the_verdict_claims_no_more_than_the_solve_found():
    run, markup, _ = report_of("pendulum", {"grid": {"theta": 32, "omega": 33}})
    assert run.summary["stopped_by"] == "mean-error" and "though not at every node" in markup
    assert (
        "<dt>error bound" not in markup and "<dt>residual" not in markup and "states a grid and no accuracy" in markup
    )
    for name, part in run.summary["starts"][0]["error_parts"].items():
        assert re.search(rf"<dt>{name}</dt><dd><span><meter[^>]*></meter>{part:.2g}<", markup)


def test_the_comparison_names_the_best_and_links_to_each_report(visit):
    api.compare("walk.yaml", vary={"cost.running": [2, 1, 3]}, output="a b#")
    page = visit("a b#/comparison.html", **PHONE)
    assert page.inner_text(".verdict").startswith("cost.running=1 is best, by 4 (")
    assert "passed" not in page.inner_text("header") and not page.evaluate(OVERPRINTED)
    page.get_by_role("link", name="cost.running=3").click()
    assert page.url.endswith("runs/3/report.html") and "converged" in page.inner_text("h1")


def test_a_comparison_tells_of_ties_and_warnings():
    for folder, changes in (("a", {}), ("b", {}), ("cut", {"solver.max_sweeps": 1})):
        dpcli.solve("walk.yaml", changes, output=folder, report=False)
    api.compare("a", "b", max_regression="1%", output="tie")
    markup, _ = read("tie/comparison.html")
    assert "a tie between a and b" in markup and ">passed<" in markup and "<a " not in markup
    api.compare("cut", "a", output="warned")
    markup, _ = read("warned/comparison.html")
    assert "a is the only one with a result to trust" in markup and "cut: the sweeps or seconds ran out" in markup


@pytest.mark.parametrize("sign", [1, -1])
def test_the_safe_set_has_its_zero_contour(visit, sign):
    objective = {"cost": {"running": "abs(x) - 1"}} if sign > 0 else {"reward": {"running": "1 - abs(x)"}}
    system = {
        "states": {name: {"range": [-2, 2], "edge": "clip"} for name in "xv"},
        "actions": {"u": {"values": [-1, 1]}},
        "disturbances": {"d": {"values": [-0.2, 0.2]}},
        "next": {"x": "x + 0.1 * v", "v": "v + 0.1 * (u + d)"},
    }
    more = {"criterion": "worst-step", "horizon": 20, "grid": {"x": 41, "v": 41}}
    run, markup, data = report_of(
        {"system": system, "starts": [{"x": 0, "v": 0}, {"x": 0.9, "v": 1}]} | objective | more
    )
    assert "Safe starts: 1 of 2" in markup
    again = read(api.write_report(run.folder))[1]  # which plays the same opponent
    assert [each["cost"] for each in again["journeys"]] == pytest.approx([each["cost"] for each in data["journeys"]])
    page = visit(run.folder / "report.html")
    assert page.locator("#atlas .chart").first.locator(".contourlevel path").count() >= 1
    shades, z = page.evaluate("m = document.querySelector('#atlas .chart').data[0], [m.colorscale, m.z]")
    assert sign * z[20][20] < 0 < sign * z[40][40] and shades[0 if sign > 0 else -1][1] == "#1b4f9c"
    assert "edge of the safe set" in page.inner_text("#atlas .key")


@pytest.mark.parametrize("name", ["cautious_reservoir", "bus_engine"])
def test_a_premium_is_no_error(name):
    _, markup, data = report_of(name)
    assert "their gap is no error" in markup and "<th>gap" not in markup and "bands" in data["journeys"][0]
    assert ("<th>plain mean cost" in markup) == (name == "cautious_reservoir")
