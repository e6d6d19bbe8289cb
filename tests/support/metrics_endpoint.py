"""Read the metrics and probes of a role that was started with `--metrics-port 0`."""

import contextlib
import re
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until


class Endpoint:
    def __init__(self, role):
        self.role = role.wait_for_log("metrics and probes are on")
        self.port = int(re.search(r"probes are on \S+, port (\d+)", role.log)[1])

    def get(self, path):
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def wait_for_status(self, path, status):
        wait_until(lambda: self.get(path)[0] == status, 40, lambda: f"{status}: {self.get(path)}")

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, /, **labels):
        """The sum of the series with these labels, or None if there is none."""
        values = [
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for(self, name, value, /, **labels):
        wait_until(
            lambda: self.value(name, **labels) == value,
            30,
            lambda: f"{name} {labels} to be {value}; it is {self.value(name, **labels)}",
        )
