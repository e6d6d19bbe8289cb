#!/bin/sh
# Usage: create-venv.sh FOLDER. Makes a virtual environment with pip, unless one is there.
set -eu
venv=$1

if "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    exit 0
fi

candidates="python3 python3.14 python3.13 python3.12 python3.11 python"
if [ -n "${PYTHON:-}" ]; then
    set -- "$PYTHON"
else
    set -- $candidates
fi

found=
for python in "$@"; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
    found=$python
    if "$python" -c 'import ensurepip' 2>/dev/null; then
        exec "$python" -m venv "$venv"
    fi
    # Debian and Ubuntu ship ensurepip separately, but a system pip can do its job.
    if "$python" -m pip --version >/dev/null 2>&1 &&
        "$python" -m venv --without-pip "$venv" &&
        "$python" -m pip --python "$venv/bin/python" install --quiet pip; then
        exit 0
    fi
done

if [ -n "$found" ]; then
    echo "$found cannot put pip in a virtual environment." >&2
    echo "On Debian or Ubuntu, run: sudo apt install python3-venv" >&2
else
    echo "Dueline needs Python 3.11 or newer, and found none among: $*" >&2
    echo "Install one, or name it: make PYTHON=/path/to/python3 ..." >&2
fi
exit 1
