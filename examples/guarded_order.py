"""An order that ships even if its program dies between the commit and the publish.

In this folder, run `dueline dev guarded_order:app`. Then `python guarded_order.py 1` ships at once,
and `python guarded_order.py 2 --crash` is killed after its commit and ships five seconds later.
"""

import contextlib
import os
import signal
import sqlite3
import sys
from collections.abc import Iterator

from dueline import App, Client, Run

app = App()


@contextlib.contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect("orders.sqlite")) as database, database:
        database.execute("create table if not exists orders (id integer primary key, shipped)")
        yield database


def place(client: Client, order: int, *, crash: bool) -> None:
    with client.guard(check_order, order, after="5s"):
        with transaction() as database:
            database.execute("insert into orders values (?, false)", [order])
        if crash:
            os.kill(os.getpid(), signal.SIGKILL)
        client.schedule(ship, order)


@app.activity
def check_order(run: Run[int]) -> None:
    """Runs if `place` did not finish. The database knows how far it got."""
    with transaction() as database:
        waiting = database.execute(
            "select 1 from orders where id = ? and not shipped", [run.payload]
        ).fetchone()
    if waiting:
        print(f"Order {run.payload} was committed, but has not shipped")
        run.client.schedule(ship, run.payload)


@app.activity
def ship(run: Run[int]) -> None:
    """Idempotent, because `place` and the check may both ask for it."""
    with transaction() as database:
        changed = database.execute(
            "update orders set shipped = true where id = ? and not shipped", [run.payload]
        ).rowcount
    if changed:
        print(f"Shipped order {run.payload}")


if __name__ == "__main__":
    with Client() as client:
        place(client, int(sys.argv[1]), crash="--crash" in sys.argv)
