"""Notices that RabbitMQ has lost its data, and has the runs that it held sent again.

There are two markers. An exchange shows an erased broker. A message in a queue shows a broker whose
definitions were restored, which brings back the exchange but no messages.
"""

import contextlib

from dueline._base.log import log
from dueline._broker import Connection, topology
from dueline._ledger import Ledger
from dueline._ledger.dispatch import recovery


async def check_for_lost_data(connection: Connection, ledger: Ledger, locking: Ledger) -> None:
    names = ledger.names
    generation, marker = await recovery.marker(ledger)
    depth = await topology.queue_depth(connection, names.marker_queue)
    if marker == "none" or (marker == "filled" and depth and depth.messages):
        was_empty = await topology.fill_marker(connection, names)
        if (now := "none" if was_empty is None else "filled") != marker:
            await recovery.set_marker(ledger, now)
    else:
        async with recovery.checking_marker(locking):
            generation = await _check_marker_queue(connection, ledger)
    if await topology.exchange_exists(connection, names.marker(generation)):
        return
    with contextlib.closing(await connection.channel()) as channel:
        await channel.declare_exchange(names.marker(generation + 1), "fanout")
    count = await recovery.next_generation(ledger, generation)
    if generation:
        log.warning("RabbitMQ has lost its data; %d unfinished runs will be sent again", count)


async def _check_marker_queue(connection: Connection, ledger: Ledger) -> int:
    """Only filling the queue shows whether it was empty, and that destroys the evidence.

    So the attempt is noted first. If a node dies in the middle, the next node assumes the worst.
    An empty queue is reported by deleting the other marker. Return that marker's generation.
    """
    generation, marker = await recovery.marker(ledger)
    await recovery.set_marker(ledger, "checking")
    was_empty = await topology.fill_marker(connection, ledger.names)
    if marker == "checking" or (marker == "filled" and was_empty):
        with contextlib.closing(await connection.channel()) as channel:
            await channel.delete_exchange(ledger.names.marker(generation))
    await recovery.set_marker(ledger, "none" if was_empty is None else "filled")
    return generation
