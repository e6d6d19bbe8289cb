"""The rules of workflows: what a graph may be, and how a task moves through one."""
