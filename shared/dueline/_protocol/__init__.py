"""What the roles send each other through RabbitMQ."""
