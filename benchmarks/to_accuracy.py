"""The time to a pendulum policy whose value and real cost are both within 1% of the optimum.

Each peer runs the settings at which it came closest, or got there soonest; --try runs others.
"""

from timing import HERE, peer_arguments, show, show_ratio, solve, timed

OPTIMUM = 5.6337
SETTINGS = ["jax,600,21,4,2.5", "quantecon,700,31,4,2.5", "drake,300,15,8,2.5"]
"""The peer, its nodes along an axis, its torques, the steps that it holds one for, and its largest torque."""


if __name__ == "__main__":
    parser = peer_arguments(__doc__)
    parser.add_argument("--try", dest="settings", nargs="*", default=SETTINGS)
    arguments = parser.parse_args()
    ours, within = solve("pendulum", repeats=3), {}
    show("dp", ours, *(ours.json["starts"][0][key] for key in ("value", "simulated")))
    for setting in arguments.settings:
        timing = timed(
            arguments.python, HERE / "baselines/accuracy_peers.py", *setting.split(","), limit=arguments.limit
        )
        show(setting, timing, *timing.output.split())
        if not timing.failure and all(abs(float(cost) / OPTIMUM - 1) <= 0.01 for cost in timing.output.split()):
            within[setting] = timing
    show_ratio(ours, within)
