"""Who may use a server: the holders of its key, this machine alone, or on request anyone."""

import hashlib
import hmac
import ipaddress
import os
import socket
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from pickrank.errors import InputError
from pickrank.settings import api_key


def key_digest() -> bytes | None:
    """Returns the hash of the API key. It checks a key as well, and may travel to a cluster."""
    key = api_key()
    return hashlib.sha256(os.fsencode(key)).digest() if key else None


def is_loopback(host: str) -> bool:
    """Tells whether only this machine can reach a server that listens on `host`."""
    try:
        addresses = {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)


@dataclass(frozen=True)
class Access:
    """The rule of a server that listens on `host`. One that is open by mistake cannot be made."""

    host: str
    no_auth: bool = False
    digest: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (self.digest or self.no_auth or is_loopback(self.host)):
            raise InputError(
                f"anyone who can reach {self.host or 'this machine'} could use this server; set "
                "PICKRANK_API_KEY, or allow that with --no-auth (no_auth in a Serve config)"
            )

    @classmethod
    def from_environment(cls, host: str, no_auth: bool = False) -> Self:
        return cls(host, no_auth, key_digest())

    @property
    def is_local(self) -> bool:
        """Whether all that guards the server is that it listens on loopback."""
        return not (self.digest or self.no_auth)

    def is_key(self, key: bytes) -> bool:
        return hmac.compare_digest(hashlib.sha256(key).digest(), self.digest or b"")

    def answers_to(self, host_header: str, own_address: str | None) -> bool:
        """Tells whether a request may call the server by that name.

        A web page can point its own name at 127.0.0.1, and then reach a local server through the
        browser. So a name is never looked up here.
        """
        if not (self.is_local and host_header):
            return True
        try:
            name = (urlsplit(f"//{host_header}").hostname or "").removesuffix(".")
            is_own = name in ("localhost", self.host.lower(), own_address)
            return is_own or name.endswith(".localhost") or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False
