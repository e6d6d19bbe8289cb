"""Moves the commands that applications commit in PostgreSQL to RabbitMQ."""
