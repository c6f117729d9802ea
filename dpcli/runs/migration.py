"""Reading what format 1 saved. Its tables are those of today; its settings and its checkpoint are laid out anew."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcli.iterate.method import Checkpoint
from dpcli.iterate.saved import sealed, unsealed
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.rigour import Rigour

RIGOUR = vars(Rigour(reads_expressions=False))
STRIDES = ("least", "most", "cells", "authority")


def solution(saved: Mapping[str, Any], states: int) -> dict[str, Any]:
    """Its policy goes on deciding as it did."""
    settings = _settings(saved["kind"], saved["settings"], states)
    return {"kind": saved["kind"], "settings": settings, "rigour": sealed(RIGOUR)}


def _settings(kind: str, saved: Mapping[str, Any], states: int) -> Mapping[str, Any]:
    """Format 1 kept one flat `tuning` for what are now the calibration and the decision."""
    if kind not in ("grid", "kd-trie"):
        return saved
    unsealed(saved)
    facts, tuning = dict(saved), saved["tuning"]
    rows, width, decisions = (
        tuning.get("rests", []),
        5 + states * (2 + states),
        facts.pop("tuning").get("decisions", {}),
    )
    facts["calibration"] = {
        "longest": tuning["longest"],
        "strides": {key: tuning[f"stride {key}"] for key in STRIDES if f"stride {key}" in tuning},
        "margin_rung": tuning.get("margin rung", 0),
        "arrival_bonus": tuning.get("step's worth", 0.0),
        "floor": tuning.get("floor"),
        "ghost_penalty": tuning.get("ghost penalty"),
        "regulators": [rows[first : first + width] for first in range(0, len(rows), width)],
    }
    facts["decision"] = {
        "look_ahead": tuning.get("look ahead", decisions.get("longest", tuning["longest"]) / tuning["longest"]),
        "caution": tuning.get("caution", decisions.get("caution", 0.0)),
        "escapes": tuning.get("escapes", False),
    }
    if kind == "grid":
        facts["boxes"] = False
        facts["settings"] = {"regulated" if key == "near_rest" else key: x for key, x in saved["settings"].items()}
    return sealed(facts)


def checkpoint(saved: Checkpoint) -> Checkpoint:
    """The tables, the resolution and the place in the sweeps carry over. The stopping rules begin afresh."""
    return _of_grid(saved) if "level" in saved.facts else _of_trie(saved) if "links" in saved.arrays else saved


def _of_grid(saved: Checkpoint) -> Checkpoint:
    facts, arrays = saved.facts, dict(saved.arrays)
    arrays["held_back"] = arrays.pop("own")
    history = [
        {"shape": shape, "values": values} for shape, values in zip(facts["sizes"], facts["starts"], strict=True)
    ]
    if progress := facts.get("progress"):
        ended, stop = progress["ending"] not in (None, "unbounded"), None
        parts = {
            "FixedPoint": {key: progress[key] for key in ("sweep", "tries", "mean", "middle")},
            "Layers": facts["place"],
            "FeasibleSet": {"going": progress["settling"]},
            "Schedule": {"kind": "full", "full_improvements": progress["searches"]},
        }
    else:
        ended, parts = not facts["steps left"], {"Backward": {"left": facts["steps left"]}}
        stop = {"rule": "horizon"} if ended else None
    if ended and not facts["concluding"]:  # it had already been entered
        history.pop()
    operator = {"margins_active": facts["margins active"], "unfinished": None, "totals": [], "tile": facts["tile"]}
    resolution = {"device": facts["device"], "level": facts["level"], "warm": facts["level"] > facts["lowest"]}
    iteration = {"operator": operator, "parts": parts, "stop": stop}
    return Checkpoint(
        {
            "rigour": RIGOUR,
            "strict": False,
            "tried": ["expectation", 0.0],
            "history": history,
            "final": facts["level"] >= 0,
            "resolution": resolution,
            "iteration": iteration,
        },
        arrays,
    )


def _of_trie(saved: Checkpoint) -> Checkpoint:
    facts, arrays = saved.facts, saved.arrays
    layers = {"values": np.array([arrays["table"]] * 2), "margins": np.array([arrays["margins"]] * 2)}
    tables = layers | {name: arrays[name] for name in ("policy", "links", "surcharge")}
    operator = {"margins_active": bool((arrays["margins"] > DOUBLE_SLACK).any())}
    history = [{"shape": [size], "values": values} for size, values in facts["history"]]
    iteration = {"operator": operator, "parts": {}, "stop": None}
    return Checkpoint(
        {
            "rigour": RIGOUR,
            "strict": False,
            "tried": ["expectation", 0.0],
            "history": history,
            "final": facts["last"],
            "resolution": {},
            "iteration": iteration,
        },
        tables,
    )
