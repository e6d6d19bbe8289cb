"""Installs programs from conda-forge into a cache folder."""

import asyncio
import hashlib
import os
import platform
import re
import shutil
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from dueline.errors import SetupError
from dueline_services.local.files import lock, require_unix

Say = Callable[[str], object]

# RabbitMQ's scripts do not quote their own path, and conda packages leave 255 bytes for it.
_USABLE_PATH = re.compile(r"[\w/.@+-]{1,150}", re.ASCII)
_INSTALL_WAIT_SECONDS = 900


@dataclass(frozen=True)
class Versions:
    """Which servers to install: each is a version, or the start of one."""

    rabbitmq: str
    postgres: str


CURRENT = Versions(rabbitmq="4.2", postgres="18")
OLDEST = Versions(rabbitmq="3.10.8", postgres="15")


def install(versions: Versions = CURRENT, say: Say | None = None) -> Path:
    """Return a prefix that holds both servers. Only the first call needs the network."""
    specs = [f"rabbitmq-server {versions.rabbitmq}.*", f"postgresql {versions.postgres}.*"]
    return _install(specs, f"RabbitMQ {versions.rabbitmq} and PostgreSQL {versions.postgres}", say)


def install_program(spec: str, say: Say | None = None) -> Path:
    """Return a prefix that holds one package, given by a spec such as "docker-compose >=2"."""
    return _install([spec], spec, say)


def _install(specs: Sequence[str], title: str, say: Say | None) -> Path:
    require_unix()
    cache = _cache_folder()
    digest = hashlib.sha256(repr((specs, platform.machine())).encode()).hexdigest()[:8]
    prefix = cache / f"{re.sub(r'[^a-z0-9.]+', '-', title.lower())[:50]}-{digest}"
    # A marker file, because packages embed their path: the folder cannot be renamed when done.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if find_spec("rattler") is None:
        raise SetupError(
            "Private servers need the extra `local`. "
            "In Dueline's source folder, run: pip install '.[local]'"
        )
    if say:
        say(f"Installing {title} from conda-forge into {cache} (only this once)")
    busy = f"Another process is still installing into {cache}. Stop it, and retry."
    with lock(cache / "install.lock", _INSTALL_WAIT_SECONDS, busy):
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            _download(specs, title, prefix, cache / "downloads")
            if os.geteuid() == 0:
                _open_to_readers(prefix)
            complete.touch()
    return prefix


def _download(specs: Sequence[str], title: str, prefix: Path, downloads: Path) -> None:
    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=False
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise SetupError(
            f"Could not install {title} from conda-forge: {error}\n"
            "Check the network and the free disk space, or set DUELINE_AMQP_URL and "
            "DUELINE_DATABASE_URL to servers of your own."
        ) from error


def _cache_folder() -> Path:
    if chosen := os.environ.get("DUELINE_CACHE_DIR"):
        candidates = [Path(chosen).absolute()]
    else:
        if os.geteuid() == 0:
            usual = Path("/var/cache")  # PostgreSQL's user cannot enter root's home.
        else:
            home = os.environ.get("HOME", "")
            usual = Path(os.environ.get("XDG_CACHE_HOME") or Path(home, ".cache"))
        candidates = [usual / "dueline", Path(f"/var/tmp/dueline-{os.geteuid()}")]
    problems = []
    for folder in candidates:
        problem = _prepare_folder(folder)
        if problem is None:
            return folder
        problems.append(f"{folder} {problem}")
    raise SetupError(
        f"There is no folder to install the servers in: {'; '.join(problems)}. "
        "Set DUELINE_CACHE_DIR to a folder of your own."
    )


def _prepare_folder(folder: Path) -> str | None:
    """Create the folder if needed. Return the reason if programs cannot be kept there."""
    if not (folder.is_absolute() and _USABLE_PATH.fullmatch(str(folder))):
        return "is not an absolute path of at most 150 plain characters, without spaces"
    try:
        if not folder.exists():
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.geteuid():
                folder.chmod(0o755)  # whatever the umask
        link, target = folder.lstat(), folder.stat()
    except OSError as error:
        return f"cannot be created ({error.strerror})"
    if {link.st_uid, target.st_uid} != {os.geteuid()}:
        return "belongs to another user"
    if target.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "can be written by other users"
    return None


def _open_to_readers(prefix: Path) -> None:
    """Undo a strict umask, so that PostgreSQL's user can run what root installed."""
    for path in (prefix, *prefix.rglob("*")):
        mode = path.lstat().st_mode
        if not stat.S_ISLNK(mode):
            path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
