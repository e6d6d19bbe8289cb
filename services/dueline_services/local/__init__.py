"""Private PostgreSQL and RabbitMQ servers, for the demo, development and tests."""

from dueline_services.local.installer import CURRENT, OLDEST, install, install_program
from dueline_services.local.postgres import Postgres
from dueline_services.local.rabbitmq import RabbitMQ
from dueline_services.local.servers import Servers
