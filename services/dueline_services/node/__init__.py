"""The node owns shards, holds their next due times in memory, and dispatches on time."""

from dueline_services.node.options import NodeOptions
from dueline_services.node.role import Node

__all__ = ["Node", "NodeOptions"]
