"""The node owns shards, holds their next due times in memory, and dispatches on time."""
