"""The TLS parameters of an `amqps://` URL, under the names that RabbitMQ gives them."""

import ssl
from urllib.parse import unquote

import pika

from dueline.errors import SetupError, WrongCall

_NAMES = ("cacertfile", "certfile", "keyfile", "password", "server_name_indication")

# Words from the reasons that OpenSSL gives under VERIFY_X509_STRICT.
STRICT_REFUSALS = (
    "Key Identifier",
    "key usage extension",
    "keyCertSign",
    "not marked critical",
    "extension not critical",
    "invalid CA certificate",
    "Path length invalid",
    "name empty",
    "Empty Subject Alternative Name",
    "X509v3",
)
STRICT_REMEDY = (
    "A certificate in its chain breaks RFC 5280, which Python 3.13 and later enforce though other "
    "clients may not. Issue it again: a CA needs a critical `basicConstraints`, a `keyUsage` and a "
    "`subjectKeyIdentifier`, and what it signs needs an `authorityKeyIdentifier`."
)


def split_query(query: str) -> tuple[dict[str, str], str]:
    """The TLS parameters, and the rest of the query, which is pika's."""
    given, rest = {}, []
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if name in _NAMES:
            given[name] = unquote(value)
        else:
            rest.append(pair)
    return given, "&".join(rest)


def options(given: dict[str, str]) -> pika.SSLOptions:
    """The server's certificate and its name are always checked."""
    for name, value in given.items():
        if not value:  # an unset variable, probably. It must not mean "trust every public CA".
            raise WrongCall(f"`{name}` in DUELINE_AMQP_URL is empty. Give it a value, or drop it.")
    if "certfile" not in given and given.keys() & {"keyfile", "password"}:
        raise WrongCall("`keyfile` and `password` in DUELINE_AMQP_URL need a `certfile`. Add it.")
    try:
        context = ssl.create_default_context(cafile=given.get("cacertfile"))
    except OSError as error:
        raise _unreadable("`cacertfile`", error, "a PEM file of CA certificates") from None
    if "certfile" in given:
        try:
            # With no password at all, OpenSSL would wait for one at the terminal.
            password = given.get("password", "")
            context.load_cert_chain(given["certfile"], given.get("keyfile"), password)
        except OSError as error:
            remedy = "a certificate and its key as PEM files, and `password` if the key has one"
            raise _unreadable("`certfile` or `keyfile`", error, remedy) from None
    return pika.SSLOptions(context, given.get("server_name_indication"))


def _unreadable(what: str, error: OSError, remedy: str) -> SetupError:
    return SetupError(
        f"The {what} in DUELINE_AMQP_URL cannot be read: {error.strerror}. Give {remedy}."
    )
