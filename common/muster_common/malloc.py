"""The settings of glibc's allocator for a long-running process.

Once a large block is freed, such as an OpenAPI document or a page of a list, glibc raises its thresholds to that size.
From then on it keeps the memory of such blocks. Thresholds that a process sets itself stay where they are.
"""

import ctypes
import platform

# The parameters of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_LARGE_BYTES = 512 * 1024  # Above the 256 KiB that asyncio allocates for each read, which must stay cheap.


def release_large_blocks() -> None:
    """Has this process give each large block back to the system when it is freed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
