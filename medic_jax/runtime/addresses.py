"""Network addresses of hosts. This module does not import JAX."""

import dataclasses
import ipaddress


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Where process 0 listens, how many processes there are, and which of them this is."""

    host: str
    port: int
    size: int
    index: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
