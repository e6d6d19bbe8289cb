"""Dueline: a durable scheduler for RabbitMQ and PostgreSQL."""
