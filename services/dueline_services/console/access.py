"""The token, and the cookie that stands for it in a browser. No I/O."""

import hashlib
import hmac

SESSION_S = 12 * 3600


class Access:
    """It keeps no state, so a session outlives a restart and holds on every replica."""

    def __init__(self, token: str, namespace: str) -> None:
        self.cookie = f"dueline_session_{namespace}"  # cookies do not tell ports apart
        self._token = token

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self._token)

    def new_session(self, now_s: float) -> str:
        return self._signed(str(int(now_s) + SESSION_S))

    def is_session(self, given: str, now_s: float) -> bool:
        until = given.partition(".")[0]
        return _same(given, self._signed(until)) and now_s < int(until)

    def _signed(self, until: str) -> str:
        signature = hmac.digest(self._token.encode(), _digest(f"session {until}"), "sha256")
        return f"{until}.{signature.hex()}"


def _same(one: str, other: str) -> bool:
    """In constant time. Comparing digests hides the length too."""
    return hmac.compare_digest(_digest(one), _digest(other))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
