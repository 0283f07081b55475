"""The memory that a process keeps after it has freed large blocks."""

import platform
import subprocess
import sys

import pytest

MIB = 2**20
# In a process of its own, as the settings cannot be undone.
PRINT_KEPT_BYTES = """
import psutil
from muster_common.malloc import release_large_blocks

release_large_blocks()
before = psutil.Process().memory_info().rss
for _ in range(3):
    document = b"x" * 16 * 2**20
    del document
print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_large_block_is_given_back_each_time_that_it_is_freed():
    assert int(subprocess.check_output([sys.executable, "-c", PRINT_KEPT_BYTES])) < MIB
