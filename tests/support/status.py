"""A reader for tests that are not async."""

import asyncio
import contextlib
import threading

from dueline_services.status.reader import StatusReader


class SyncStatusReader:
    """Has the reader's methods, and waits for each."""

    def __init__(self, reader, run):
        self._reader, self._run = reader, run

    def __getattr__(self, name):
        return lambda *args, **options: self._run(getattr(self._reader, name)(*args, **options))

    def targets(self, *args):
        async def gather():
            return [command async for batch in self._reader.targets(*args) for command in batch]

        return self._run(gather())

    def warnings(self):
        return {it.code: it.message for it in self.cluster()["warnings"]}


@contextlib.contextmanager
def status_reader(settings, patience_s=20):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(60)

    reader = run(StatusReader(settings, patience_s=patience_s).__aenter__())
    try:
        yield SyncStatusReader(reader, run)
    finally:
        run(reader.__aexit__())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
