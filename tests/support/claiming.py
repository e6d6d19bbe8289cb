"""A node's steps in the ledger, taken one at a time."""

from dueline._ledger.dispatch import claims, ownership

PLENTY = 10**9


def take_all(cluster, owner):
    async def take(ledger):
        before = await ownership.read(ledger)
        epochs = {number: shard.epoch for number, shard in before.shards.items()}
        after = await ownership.set_owner(ledger, epochs, owner)
        return {number: shard.epoch for number, shard in after.shards.items()}

    return cluster.ask_ledger(take)


def claim(cluster, serial, epochs):
    return cluster.ask_ledger(lambda ledger: claims.claim(ledger, [serial], epochs, PLENTY))


def mark_sent(cluster, claim):
    return cluster.ask_ledger(lambda it: claims.mark_sent(it, {claim.serial: claim.version}))
