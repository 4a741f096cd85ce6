"""Which hosts a case's `network:` names, and which addresses are not the open internet's."""

import contextlib
import ipaddress
import re
import socket

from attrs import frozen

from skilltrial.case import ANY_HOST

_AUTHORITY = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[^\s:/@\[\]\\%]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_PRIVATE_NAME = re.compile(r"(.*\.)?(localhost|local|internal)")
_GLOBAL_SIX = ipaddress.ip_network("2000::/3")
_TRANSLATED = ipaddress.ip_network("64:ff9b::/96")
# Older Pythons take the first for global, and the second is how Azure's machines reach their host.
_SPECIAL = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


def split(authority: str) -> tuple[str, int | None]:
    """The host in its one spelling, and the port. Raises ValueError."""
    match = _AUTHORITY.fullmatch(authority.lower())
    if not match or not 0 < int(match["port"] or 1) < 65536:
        raise ValueError(authority)
    port = int(match["port"]) if match["port"] else None
    if match["six"]:
        return str(ipaddress.IPv6Address(match["six"])), port
    name = match["name"].encode("idna").decode().removesuffix(".")
    if not _NAME.fullmatch(name):
        raise ValueError(authority)
    return name, port


@frozen
class Pattern:
    host: str
    port: int | None = None
    below: bool = False  # the names under the host, and not the host itself

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        if text == ANY_HOST:
            return cls(ANY_HOST)
        return cls(*split(text.removeprefix("*.")), below=text.startswith("*."))

    def matches(self, host: str, port: int) -> bool:
        named = host.endswith(f".{self.host}") if self.below else self.host in (host, ANY_HOST)
        return named and self.port in (None, port)

    @property
    def plainly_private(self) -> bool:
        """As far as can be told without a look-up."""
        with contextlib.suppress(OSError):
            return is_private(socket.inet_ntoa(socket.inet_aton(self.host)))  # 127.1 and 0x7f000001 too
        return is_private(self.host) if ":" in self.host else bool(_PRIVATE_NAME.fullmatch(self.host))


def is_private(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _TRANSLATED:
            inner = ipaddress.IPv4Address(address.packed[-4:])
        return is_private(str(inner)) if inner else address not in _GLOBAL_SIX or not address.is_global
    return not address.is_global or address.is_multicast or any(address in block for block in _SPECIAL)
