"""A private RabbitMQ server, alone or in a cluster."""

import hashlib
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from dueline.errors import SetupError
from dueline_services.local.epmd import Epmd
from dueline_services.local.files import write_private
from dueline_services.local.ports import LOOPBACK, first_byte_of_answer, free_port
from dueline_services.local.process import Process, environment
from dueline_services.local.server import USER, Server

_PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
_METHOD_FRAME = b"\x01"
_CTL_SECONDS = 120

# For every Erlang process, the command line tool's too.
_ERLANG_FLAGS = (
    "-start_epmd false "  # It would start one as a daemon, which nobody stops.
    "-kernel inet_dist_use_interface {127,0,0,1} "
    "+sbwt none +sbwtdcpu none +sbwtdio none"  # Spinning starves a small machine.
)


class RabbitMQ(Server):
    """`settings` are lines of rabbitmq.conf. They apply from the next start.

    `advanced` holds `rabbit` settings that rabbitmq.conf lacks, as Erlang terms, such as
    {"channel_tick_interval": "500"}. `joins` is a running server whose cluster this one joins.
    """

    title = "RabbitMQ"

    def __init__(
        self,
        prefix: Path,
        folder: Path,
        *,
        settings: Mapping[str, str] = {},
        advanced: Mapping[str, str] = {},
        joins: "RabbitMQ | None" = None,
    ) -> None:
        super().__init__(prefix, folder)
        self.settings = dict(settings)
        self.advanced = dict(advanced)
        self.node_name = f"dueline-{self._name}@localhost"
        self._joins = joins
        self._epmd: Epmd = joins._epmd if joins else Epmd(prefix)
        if joins:
            self._password = joins._password

    @property
    def url(self) -> str:
        return f"amqp://{USER}:{self._password}@{LOOPBACK}:{self.port}/%2F"

    def ctl(self, *args: str) -> str:
        """Run rabbitmqctl against this server, and return its output."""
        result = subprocess.run(
            [self.prefix / "lib/rabbitmq/sbin/rabbitmqctl", "--quiet", *args],
            env=self._environment(),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=_CTL_SECONDS,
            check=False,
        )
        if result.returncode:
            raise SetupError(f"rabbitmqctl failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def _spawn(self, held: BinaryIO) -> Process:
        lines = [f"{name} = {value}\n" for name, value in self._configuration().items()]
        options = ", ".join(f"{{{name}, {value}}}" for name, value in self.advanced.items())
        write_private(self.folder / "rabbitmq.conf", "".join(lines))
        write_private(self.folder / "advanced.config", f"[{{rabbit, [{options}]}}].\n")
        cookie = hashlib.sha256(self._password.encode()).hexdigest()  # the same across a cluster
        write_private(self.folder / ".erlang.cookie", cookie)
        self._epmd.acquire(self.node_name, self.log)
        variables = self._environment() | {"RABBITMQ_DIST_PORT": str(free_port())}
        return Process(
            [str(self.prefix / "lib/rabbitmq/sbin/rabbitmq-server")],
            self.log,
            {"env": variables, "cwd": str(self.folder)},
            stop_signal=signal.SIGTERM,
            lock=held,
        )

    def _configuration(self) -> dict[str, str]:
        settings = {
            "listeners.tcp.1": f"{LOOPBACK}:{self.port}",
            "default_user": USER,
            "default_pass": self._password,
            "disk_free_limit.absolute": "10MB",
            "vm_memory_high_watermark.relative": "0.8",
            "log.console.use_colors": "off",
        }
        if not any(self.prefix.glob("conda-meta/rabbitmq-server-3.*")):
            # RabbitMQ 4.3 denies these, so nothing developed here should lean on them.
            settings["deprecated_features.permit.transient_nonexcl_queues"] = "false"
            settings["deprecated_features.permit.global_qos"] = "false"
        if self._joins:
            settings["cluster_formation.peer_discovery_backend"] = "classic_config"
            settings["cluster_formation.classic_config.nodes.1"] = self._joins.node_name
            settings["cluster_formation.classic_config.nodes.2"] = self.node_name
        return settings | self.settings

    def _environment(self) -> dict[str, str]:
        return environment(self.prefix) | {
            "HOME": str(self.folder),
            "ERL_AFLAGS": _ERLANG_FLAGS,
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self._epmd.port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": self.node_name,
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._data),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # The cores are shared, so do not pin to them.
            "RUNNING_UNDER_SYSTEMD": "true",  # The script then becomes the server, with no shell.
        }

    def _accepts_connections(self) -> bool:
        return first_byte_of_answer(self.port, _PROTOCOL_HEADER) == _METHOD_FRAME

    def _after_exit(self) -> None:
        super()._after_exit()
        self._epmd.release(self.node_name)
