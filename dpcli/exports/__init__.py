"""`dp export`: a run as a table, or as a controller that stands alone."""

from pathlib import Path
from typing import Any

from dpcli.expr.parse import shown
from dpcli.runs.atomic import replacing
from dpcli.runs.run import POLICIES, Run
from dpcli.spec.errors import BadInput, Fault

FORMATS = ("csv", "npz", "python", "c")
DTYPES = ("float", "int16", "int8")


def export(run: Run, to: str, path: Path, policy: str | None = None, dtype: str = "float") -> dict[str, Any]:
    """Write `path`, whole or not at all, and return facts about it."""
    # Every report reads this package's tables, and should not pay for importing the writers.
    from dpcli.exports.controllers import write_controller
    from dpcli.exports.tables import write_table

    for name, given, allowed in (("--to", to, FORMATS), ("--policy", policy, POLICIES), ("--dtype", dtype, DTYPES)):
        if given not in allowed and (name, given) != ("--policy", None):
            raise BadInput(f"{name} is one of {', '.join(allowed)}, not {shown(given)}")
    is_table = to in ("csv", "npz")
    if is_table and (policy not in (None, "auto") or dtype != "float"):
        raise BadInput(f"--policy and --dtype shape a controller, and {to} is a table; use --to python or --to c")
    run.protect(path)
    try:
        with replacing(path) as stream:
            facts = write_table(run, to, stream) if is_table else write_controller(run, to, stream, policy, dtype)
        return {"path": str(path), "format": to, "bytes": path.stat().st_size} | facts
    except OSError as error:
        raise BadInput(Fault(str(path), None, f"it cannot be written: {error.strerror}")) from error
