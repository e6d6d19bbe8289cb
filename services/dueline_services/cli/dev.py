"""`dueline dev`: private servers and every role, until Ctrl-C."""

import contextlib
import json
import os
from typing import Annotated

import typer

from dueline.names import DEFAULT_NAMESPACE, Names
from dueline.settings import DEV_FILE, DEV_FOLDER
from dueline_services import lifecycle, logs
from dueline_services.cli.options import Namespace
from dueline_services.cli.private import cluster_roles, private_servers


def dev(
    app: Annotated[
        str | None, typer.Argument(metavar="[MODULE:APP]", help="Run its activities too.")
    ] = None,
    namespace: Namespace = None,
) -> None:
    """Run private servers and every role until Ctrl-C. The data stays in .dueline/."""
    from dueline_services.local.files import write_private

    names = Names(namespace or DEFAULT_NAMESPACE)
    DEV_FOLDER.mkdir(exist_ok=True)
    (DEV_FOLDER / ".gitignore").write_text("*\n")
    # Ctrl-C is the way to stop it, also while the servers are still starting.
    with contextlib.suppress(KeyboardInterrupt), private_servers(DEV_FOLDER, names) as settings:
        running = {
            "pid": os.getpid(),
            "amqp_url": settings.amqp_urls[0],
            "database_url": settings.database_url,
            "namespace": names.namespace,
        }
        write_private(DEV_FILE, json.dumps(running, indent=2))
        try:
            print(
                "Clients and commands started in this folder will find these servers.\n"
                f"For anything else, their URLs are in {DEV_FILE}.",
                flush=True,
            )
            if os.environ.get("DUELINE_AMQP_URL") or os.environ.get("DUELINE_DATABASE_URL"):
                print("Unset DUELINE_AMQP_URL and DUELINE_DATABASE_URL for that.", flush=True)
            logs.configure()
            lifecycle.run(*cluster_roles(settings, app))
        finally:
            DEV_FILE.unlink(missing_ok=True)
