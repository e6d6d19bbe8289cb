"""RabbitMQ, for asyncio. This is the only package that imports pika."""

from dueline._broker.channel import Channel, ChannelClosed, Delivery
from dueline._broker.connection import Connection, check_urls, connect
from dueline._broker.publisher import Message, Nacked, Publisher, Unroutable
