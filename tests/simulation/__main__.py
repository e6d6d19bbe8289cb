"""Print what happens in some seeds: python -m tests.simulation SEED..."""

import sys

from tests.simulation.scenario import simulate
from tests.simulation.world import Violation, World

for seed in map(int, sys.argv[1:]):
    world = World(seed)
    try:
        simulate(seed, world)
    except Violation as violation:
        sys.exit(str(violation))
    finally:
        print(*world.story, sep="\n", flush=True)
