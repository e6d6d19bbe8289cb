"""What the peers share: a database or queue of their own, and worker processes."""

import contextlib
import os
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pika
import psycopg

from benchmarks import usage
from benchmarks.system import System
from tests.support.cluster import Role


class BasePeer(System):
    def start(self):
        self.name = f"bench_{uuid.uuid4().hex[:12]}"
        self.prepare()

    def prepare(self):
        """Make its tables or queues, start its workers, and connect its producer."""
        raise NotImplementedError

    def new_database(self):
        self._sql(f"create database {self.name}")
        self.cleanup.callback(self._sql, f"drop database {self.name} with (force)")
        return urlsplit(self.servers.database_url)._replace(path=f"/{self.name}").geturl()

    def new_channel(self):
        connection = pika.BlockingConnection(pika.URLParameters(self.servers.amqp_url))
        return connection.channel()

    def delete_at_end(self, *queues):
        @self.cleanup.callback
        def delete():
            channel = self.new_channel()
            with channel.connection:
                for queue in queues:
                    channel.queue_delete(queue)
                    channel.exchange_delete(queue)

    def start_workers(self, count, url, **environment):
        """Each calls the `work` of this class's module, which finds the rest in its environment."""
        call = f"from {type(self).__module__} import work; work()"
        environment |= {"BENCH_FOLDER": str(self.folder), "BENCH_URL": url, "BENCH_NAME": self.name}
        for number in range(count):
            log = self.folder / f"worker-{number}.log"
            role = Role([sys.executable, "-c", call], os.environ | environment, log)
            self.roles[f"worker {number + 1}"] = role
            self.cleanup.callback(_stop, role)

    def share_out(self, threads, send):
        """Return a function that has that many threads `send` a share each of some runs."""
        pool = self.cleanup.enter_context(ThreadPoolExecutor(threads))
        return lambda runs: list(pool.map(send, (runs[n::threads] for n in range(threads))))

    def _sql(self, statement):
        with psycopg.connect(self.servers.database_url, autocommit=True) as connection:
            connection.execute(statement)


def batches(runs, size):
    return (runs[first : first + size] for first in range(0, len(runs), size))


def _stop(role):
    """A clean stop takes some of them many seconds, and nothing is left to save."""
    if not (family := usage.family(role.pid)):
        role.process.terminate()
    for process in family:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    role.process.wait()
