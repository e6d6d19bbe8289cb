"""Activities that log. With TEST_LOG_SETUP, the app sets up logging itself."""

import asyncio
import logging
import os
import time
from pathlib import Path

from dueline import App, Fail, Run

app = App()
log = logging.getLogger("shop")

match os.environ.get("TEST_LOG_SETUP"):
    case "level":
        logging.basicConfig(level=logging.DEBUG)
    case "format":
        logging.basicConfig(level=logging.INFO, format="own <%(dueline_run_id)s> %(message)s")


@app.on_start
def open_shop():
    log.info("outside any run")


@app.activity
def plain(run: Run):
    time.sleep(0.02)
    log.info("said by %s", run.id, extra={"run_id": "theirs", "price": float("nan")})


@app.activity
async def awaited(run: Run):
    await asyncio.sleep(0.02)
    await asyncio.to_thread(log.info, "said by %s", run.id, extra={"order": 7})


@app.activity
def refuse(run: Run):
    try:
        raise Fail("no\nfunds")
    except Fail:
        log.exception("declined")
        raise


@app.activity
def wait_for_file(run: Run):
    while not Path(run.payload).exists():
        time.sleep(0.02)


@app.activity
def die_once(run: Run):
    if not Path(run.payload).exists():
        Path(run.payload).touch()
        os._exit(1)
