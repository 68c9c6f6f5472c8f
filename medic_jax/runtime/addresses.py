"""Network addresses of hosts. This module does not import JAX."""

import dataclasses
import ipaddress


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The coordinator's address, the number of processes, and this process's index."""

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
