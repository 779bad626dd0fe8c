"""What a credential looks like, and how it is kept out of text.

Other libraries quote whole URLs in their errors. So every error, log line and run's record of
pickrank passes through here.
"""

import logging
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

# No credential is taken to be longer, which keeps a search of a long text linear.
LONGEST = 4_096
_MASK = "***"
# A shorter secret would match ordinary words. Within a URL it is found by its place.
_SHORTEST = 6
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|_KEY_ID)$")
_ADDRESS_NAME = re.compile(r"(URI|URL|ADDRESS|ENDPOINT|PROXY|STORAGE)$")
_SCHEME = re.compile(r"[\w+]+://")
# A password may hold a slash, which the first form allows unless what precedes it is a port.
_USER = re.compile(rf"(?<=://)(?:[^\s/@:\[]*:(?!\d+/)[^\s'\"]{{0,{LONGEST}}}|[^\s/?#]*)@")
_USER_IN_ADDRESS = re.compile(r"(?:[\w+]+://)?([^/@:\[]*:(?!\d+/|//).*|[^/?#]*)@", re.DOTALL)
# SQLAlchemy makes no such exception.
_USER_OF_DATABASE = re.compile(r"(?:postgres|mysql|mssql)[\w+]*://([^/@:\[]*:[^?]*)@")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&])[\w.-]{0,40}(?:signature|sig|token|key|keyid|secret|password|passwd|pwd|"
    r"credential|auth)=([^\s&'\"]*)&?",
    re.IGNORECASE,
)


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()))


def without_credentials(address: str) -> str:
    """Returns one URL without its user, its password and any signature. Other values stay."""
    if not _SCHEME.match(address):
        return address
    if user := _user_in(address):
        # Elsewhere the user may be a token. A database's is needed to look up its password.
        kept = f"{user[1].partition(':')[0]}@" if address.startswith("postgres") else ""
        address = address[: user.start(1)] + kept + address[user.end() :]
    bare = _SECRET_PARAMETER.sub("", address)
    return address if bare == address else bare.rstrip("?&")


def redact(text: str) -> str:
    """Returns a message without the credentials in its URLs, or any that the environment holds."""
    for secret in sorted(set(_known_secrets()), key=len, reverse=True):
        # A plain word counts only whole, or the password "postgres" would spoil "postgresql://".
        pattern = f"(?<![a-z]){secret}(?![a-z])" if secret.isalpha() else re.escape(secret)
        text = re.sub(pattern, _MASK, text)
    return _SECRET_PARAMETER.sub(_MASK, _USER.sub("", text))


def redact_record(record: logging.LogRecord) -> bool:
    """A filter for a logger or a handler, which redacts the message and its traceback."""
    record.msg, record.args = redact(record.getMessage()), None
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True


def _user_in(address: str) -> re.Match[str] | None:
    return _USER_IN_ADDRESS.match(address) or _USER_OF_DATABASE.match(address)


def _known_secrets() -> Iterator[str]:
    for name in os.environ:
        secrets = []
        if is_secret_variable(name):
            secrets = [os.environ.get(name, "").strip()]
        elif _ADDRESS_NAME.search(name.upper()):
            secrets = _SECRET_PARAMETER.findall(address := os.environ.get(name, ""))
            if user := _user_in(address):
                password = user[1].split(":", 1)[-1]
                # A parser cuts a password at any of these, and then quotes the piece as a host.
                secrets += [f"{user[1]}@", password, *re.split("[@/?#:]", password)]
                secrets += re.findall("@([^@]*@[^:/?]*)", address)
        for secret in secrets:
            # Masking the program's own name, as a trial database's password, would garble advice.
            if (len(secret) >= _SHORTEST or "@" in secret[1:-1]) and secret != "pickrank":
                yield from (secret, unquote(secret))
