"""What people are shown about schedules, tasks and workflows."""
