"""The figures that several loads give, and the runs that they are made of."""

from benchmarks import usage

P50, P99, LAST = "late p50 (ms)", "late p99 (ms)", "last start (s)"
ACCEPTED = "accepted a second"


def paced(first_due, count, a_second=200, first_number=0):
    """(number, due time) pairs. Times are whole microseconds, which every system can store."""
    return [(first_number + n, round(first_due + n / a_second, 6)) for n in range(count)]


def at_once(due, count, first_number=0):
    return paced(due, count, float("inf"), first_number)


def percentiles(late):
    return {P50: late[len(late) // 2] * 1000, P99: late[len(late) * 99 // 100] * 1000}


def cpu_a_run(system, before, count):
    spent = usage.cpu_s_since(before, system.roles)
    return {f"CPU a run: {name} (µs)": seconds / count * 1e6 for name, seconds in spent.items()}
