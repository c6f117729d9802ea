"""dp check"""

from collections.abc import Iterator
from typing import Any

from dpcli.cli import options, output


def check(
    spec: options.SpecArgument,
    method: options.Method = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Say what a problem file means, and what solving it would take."""
    from dpcli import api

    found = api.check(spec, options.overrides(assignments), method=method)
    output.finish(found, as_json, _lines(found))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield f"{found['name']}: valid. {found['description']}".rstrip()
    rows = [
        (label, f"{name}: {text}")
        for label, key in (("state", "states"), ("action", "actions"), ("opponent", "disturbances"), ("noise", "noise"))
        for name, text in found["variables"][key].items()
    ]
    aim = "minimise" if found["objective"] == "cost" else "maximise"
    running = (
        "per step" if found["running"] != "rate" else f"a rate, integrated over each step by {found['integrator']}"
    )
    span = f"over {found['horizon']} steps" if found["horizon"] else "with no end time"
    period = f", in periods of {found['period']} steps" if found["period"] else ""
    rows += [
        ("aim", f"{aim} the {found['criterion']} {found['objective']} {span}{period}, discount {found['discount']}"),
        ("risk", output.fact(found["risk"] or {})),
        ("taste shock", f"{found['taste_shock']:.6g}" if found["taste_shock"] else ""),
        ("step", f"dt = {found['dt']:.6g}; running is {running}"),
        ("has", output.fact({key: count for key, count in found["counts"].items() if count})),
        ("method", found["method"]),
        ("chooses", output.choices(found["choices"])),
        ("states", "chosen while solving" if found["states"] is None else f"{found['states']:,}"),
        ("memory", "" if found["memory_bytes"] is None else f"about {_size(found['memory_bytes'])}"),
        ("time", " to ".join(map(_duration, found["seconds_range"] or ()))),
    ]
    yield from output.aligned([(f"  {label}", text) for label, text in rows if text])


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
