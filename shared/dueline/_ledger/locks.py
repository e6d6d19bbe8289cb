"""The lock that keeps a recorder's batch apart from changes to what that batch relies on.

Batches share it. The recorder's epoch and the places of the slots change only under the exclusive
lock. Unlike a row lock, it serves its waiters in order.
"""

_LOCK = "hashtext('dueline recording'), hashtext('{ns}')"
SHARE_RECORDING = f"select pg_advisory_xact_lock_shared({_LOCK});"
STOP_RECORDING = f"select pg_advisory_xact_lock({_LOCK});"

# While a sweep is unfinished, its steps and all other batches take turns, before any other lock.
TAKE_TURN = "select pg_advisory_xact_lock(hashtext('dueline sweeps'), hashtext('{ns}'))"
