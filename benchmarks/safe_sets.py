"""The two aircraft against hj_reachability: the time, and the share of the box that each misjudges."""

import tempfile
from pathlib import Path

import numpy as np
from timing import HERE, dp, peer_arguments, show, timed

import dpcli

if __name__ == "__main__":
    arguments = peer_arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, peer = Path(temporary), (arguments.python, HERE / "baselines/air3d_peer.py")
        timed(*peer, 2, folder / "fine.npy")
        fine = np.load(folder / "fine.npy")
        theirs = timed(*peer, 1, folder / "usual.npy", limit=arguments.limit)
        show("hj_reachability", theirs, np.mean((np.load(folder / "usual.npy")[:, 3] < 0) != (fine[:, 3] < 0)))
        for label, changes in (("dp", ()), ("dp on 41 x 41 x 40", ("--set", "grid={x: 41, y: 41, heading: 40}"))):
            ours = dp("solve", "air3d", *changes, "-o", folder / "run", "--force", repeats=2)
            show(label, ours, np.mean((dpcli.load(folder / "run").value(fine[:, :3]) < 0) != (fine[:, 3] < 0)))
