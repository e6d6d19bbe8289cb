"""The raw results: a JSON list with an entry for each run of a load on a system."""

import json
import statistics
from collections import defaultdict


def read(path):
    return json.loads(path.read_text()) if path.exists() else []


def add(path, entry):
    """The file is replaced whole, so a cut-off cannot spoil it."""
    lines = ",\n".join(json.dumps(each) for each in [*read(path), entry])
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(f"[\n{lines}\n]\n")
    draft.replace(path)


class Results:
    def __init__(self, entries):
        self.entries = entries
        self.values = defaultdict(list)
        for entry in entries:
            for figure, value in entry["figures"].items():
                self.values[entry["load"], figure, entry["system"]].append(value)
        self.values = dict(self.values)

    def median(self, load, figure, system="dueline"):
        """Raises KeyError if it was not measured."""
        return statistics.median(self.values[load, figure, system])

    def medians(self, load, figure):
        return {key[2]: self.median(*key) for key in self.values if key[:2] == (load, figure)}
