"""Run the loads and print the median of each figure."""

import argparse
import contextlib
import io
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.loads import LOADS
from tests.support.cluster import Cluster
from tests.support.servers import shared_servers


def measure(load, servers, folder):
    cluster = Cluster(servers.amqp_url, servers.database_url, folder)
    try:
        cluster.migrate()
        roles = [cluster.start("recorder"), cluster.start("node")]
        cluster.runner = cluster.start("runner", "benchmarks.app:app", BENCH_FOLDER=str(folder))
        for role in (*roles, cluster.runner):
            role.wait_ready()
        return load(cluster)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # the roles' logs
            cluster.close()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--load", action="append", choices=list(LOADS), help="default: all")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    figures = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        shared_servers(Path(folder, "servers")) as servers,
    ):
        for name in arguments.load or LOADS:
            for run in range(arguments.runs):
                print(f"{name}: run {run + 1} of {arguments.runs}", flush=True)
                results = measure(LOADS[name], servers, Path(folder, f"{name}-{run}"))
                for figure, value in results.items():
                    figures[figure].append(value)

    print(f"\n{'':36}{'median':>10}{'lowest':>10}{'highest':>10}")
    for figure, values in figures.items():
        spread = statistics.median(values), min(values), max(values)
        digits = 0 if max(values) >= 1000 else 2
        print(f"{figure:36}" + "".join(f"{value:10,.{digits}f}" for value in spread))


main()
