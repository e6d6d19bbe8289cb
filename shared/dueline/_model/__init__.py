"""The things that Dueline stores: schedules, series, workflows, tasks and shards."""
