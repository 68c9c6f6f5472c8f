"""What this host's CPU can do."""

import functools
import platform
import re
from pathlib import Path


@functools.cache
def processor_features() -> frozenset[str]:
    """Its architecture and, on Linux, the names of its extensions, such as `avx512_bf16`."""
    path = Path("/proc/cpuinfo")
    text = path.read_text("utf-8") if path.exists() else ""
    listed = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", text)
    return frozenset([platform.machine(), *(listed[1].split() if listed else ())])
