"""A board for tests that are not async."""

import asyncio
import contextlib
import threading

from dueline_services.survey.board import Board


class Watching:
    """Has the board's methods, and waits for each."""

    def __init__(self, board, run):
        self._board, self._run = board, run

    def __getattr__(self, name):
        return lambda *args, **options: self._run(getattr(self._board, name)(*args, **options))

    def targets(self, *args):
        async def gather():
            return [command async for batch in self._board.targets(*args) for command in batch]

        return self._run(gather())

    def warnings(self):
        return {it["code"]: it["message"] for it in self.cluster()["warnings"]}


@contextlib.contextmanager
def watching(settings, patience_s=20):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(60)

    board = run(Board(settings, patience_s=patience_s).__aenter__())
    try:
        yield Watching(board, run)
    finally:
        run(board.__aexit__())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
