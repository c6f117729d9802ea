"""Short launches that threads share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dpcli.bellman.points import Out
from dpcli.jit.crew import Crew
from dpcli.jit.kernel import Kernel


def count_launches(crew, size, launches):
    counts = np.zeros(size)
    kernel = Kernel(lambda block: Out.rows.store(block, Out.rows.load(block) + 1), [Out]).bind(Out(rows=counts))
    for launch in range(launches):
        width = 16 * (1 + launch % 5)
        crew.run(kernel, [(first, min(first + width, size)) for first in range(0, size, width)], wakes=launch % 2 == 0)
        assert counts[0] == counts[-1] == launch + 1
    return counts


def test_every_piece_of_every_launch_is_run_once():
    assert (count_launches(Crew(3), 1000, 2000) == 2000).all()


def test_several_threads_may_launch_at_once():
    crew = Crew(2)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda size: count_launches(crew, size, 500), (100, 333, 1000))
    assert all((counts == 500).all() for counts in found)
