"""Plain words for a failed connection, in place of those of the system, libpq or pika."""

import re

_WORDS = {
    "connection refused|connect call failed": "nothing is listening there",
    "reset by peer|broken pipe|indicated eof|eof detected|unexpected eof|closed the connection"
    "|closed unexpectedly": "the other end closed the connection",
    "no route to host|network is unreachable": "the network has no way there",
    "timed out|timeout expired": "timed out",
    "name or service not known|nodename nor servname|in name resolution|no address associated"
    "|failed to resolve host": "its host name was not found",
}
_ADDRESS = re.compile(r'server at "([^"]*)".*?, port (\d+)')


def plain_cause(text: str) -> str:
    """Any other text, such as a reason that the server gave, stays as it is."""
    for pattern, words in _WORDS.items():
        if re.search(pattern, text, re.IGNORECASE):
            address = _ADDRESS.search(text)
            return f"{address[1]}:{address[2]} ({words})" if address else words
    return text
