"""What is wrong with a cluster, in plain words. It does no I/O."""

from collections.abc import Iterator, Sequence

from dueline.formats import RunnerBeat
from dueline.views import View
from dueline.workflows.census import Count, Version, needs, unregistered


def of_workflows(
    versions: Sequence[Version], counts: Sequence[Count], runners: Sequence[RunnerBeat]
) -> Iterator[View]:
    for workflow, tasks in sorted(unregistered(counts).items()):
        yield {
            "code": "unregistered_workflow",
            "message": f"{tasks:,} task(s) wait for the workflow `{workflow}`, which no runner has "
            "registered. Start a runner whose app defines it, or cancel them.",
        }
    for (workflow, activity, queue), tasks in sorted(needs(versions, counts).items()):
        if not any(activity in it.activities and queue in it.queues for it in runners):
            yield {
                "code": "missing_activity",
                "message": f"{tasks:,} live task(s) of `{workflow}` may need the activity "
                f"`{activity}`, which no runner of the queue `{queue}` has. Start one that has it.",
            }
