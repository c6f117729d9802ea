"""Ten models from economics and planning, with default settings, beside plain NumPy written for each.

A ratio is dp's time over NumPy's. The solve alone leaves out imports, and dp's compiling, simulation and report.
"""

import argparse
import sys

from timing import HERE, show, solve, timed

FILES = {path.stem: path for path in sorted((HERE / "problems/economics").glob("*.yaml"))}
COLUMNS = ("model", "dp", "NumPy", "ratio", "dp's value", "NumPy's", "status", "dp's solve, s", "NumPy's", "ratio")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(FILES)}; all by default")
    parser.add_argument("--repeats", type=int, default=2, help="runs of each, of which the quickest counts")
    parser.add_argument("--threads", type=int, help="for dp")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in FILES]:
        parser.error(f"no model is called {', '.join(unknown)}")
    threads = ("--threads", arguments.threads) if arguments.threads else ()
    show(*COLUMNS)
    show(*["---"] * len(COLUMNS))
    for name in arguments.models or FILES:
        ours = solve(FILES[name], None, *threads, repeats=arguments.repeats)
        peer = timed(sys.executable, HERE / "baselines/economics_peers.py", name, repeats=arguments.repeats)
        if ours.failure or peer.failure:
            show(name, ours, peer)
            continue
        summary, (value, seconds) = ours.json, map(float, peer.output.split())
        alone = summary["seconds"]["solve"]
        show(
            *(name, ours, peer, f"{ours.seconds / peer.seconds:.1f}"),
            *(summary["starts"][0]["value"], value, summary["status"]),
            *(f"{alone:.3g}", f"{seconds:.3g}", f"{alone / seconds:.1f}"),
        )
