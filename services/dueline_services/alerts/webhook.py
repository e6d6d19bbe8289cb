"""Posts to a Slack-compatible webhook from its own thread, so that a slow post delays nothing."""

import contextlib
import http.client
import json
import queue
import re
import threading
import time
import urllib.error
import urllib.request

from dueline._base.log import log

_TIMEOUT_S = 10
_TRIES = 3
_MAX_WAITING = 100
# Slack needs <...> for a mention, but some compatible services also act on a bare @name.
_MENTION = re.compile(r"(?<!\w)@(?=\w)")


def slack_message(text: str) -> dict[str, object]:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {
        "text": _MENTION.sub("@\N{ZERO WIDTH SPACE}", escaped),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


class Webhook:
    def __init__(self, url: str) -> None:
        self._url = url
        self._texts: queue.Queue[str] = queue.Queue(_MAX_WAITING)
        threading.Thread(target=self._run, name="dueline-webhook", daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return not self._texts.unfinished_tasks

    def post(self, text: str) -> None:
        with contextlib.suppress(queue.Full):  # the alert is still in the log
            self._texts.put_nowait(text)

    def _run(self) -> None:
        while True:
            body = json.dumps(slack_message(self._texts.get())).encode()
            for failures in range(_TRIES):
                time.sleep(failures)
                if not (problem := self._try(body)):
                    break
            else:
                log.warning("the alert webhook did not take an alert: %s", problem)
            self._texts.task_done()

    def _try(self, body: bytes) -> str | None:
        """Post once, and return the problem, if any. It never quotes the URL, which is a secret."""
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
        try:
            urllib.request.urlopen(request, timeout=_TIMEOUT_S).close()
        except urllib.error.HTTPError as error:
            return f"status {error.code}"
        except urllib.error.URLError as error:
            return str(error.reason)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return type(error).__name__
        return None
