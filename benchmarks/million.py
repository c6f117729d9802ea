"""A savings model and an inventory model of a million states each, against a JAX loop at the same tolerance."""

from timing import HERE, peer_arguments, show, show_ratio, solve, timed

if __name__ == "__main__":
    arguments = peer_arguments(__doc__).parse_args()
    for name in ("savings", "inventory"):
        ours, peer = (
            solve(HERE / f"problems/{name}.yaml", repeats=2),
            (arguments.python, HERE / "baselines/million_peers.py", name),
        )
        show(name, "dp", ours, ours.json["starts"][0]["value"])
        jax = timed(*peer, limit=arguments.limit)
        show(name, "jax", jax, jax.output.strip())
        show(name, "quantecon, mdpsolver", timed(*peer, "tables").output.strip())
        show_ratio(ours, {"jax": jax})
