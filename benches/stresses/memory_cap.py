"""Kills a process that outgrows a cap, as the kernel would in a container.

A cgroup needs privileges, and `ulimit -v` counts the address space that the allocator reserves and never touches.
"""

import asyncio
import os
import resource
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from harness.process import MIB, Process

POLL_SECONDS = 0.01


@asynccontextmanager
async def memory_cap(process: Process, cap: int) -> AsyncIterator[None]:
    """Once the process is killed, the block is cut short with a `ChildProcessError`."""
    loop, is_over, fatal_size = asyncio.get_running_loop(), threading.Event(), 0

    def watch() -> None:
        nonlocal fatal_size
        with suppress(ProcessLookupError), Path(f"/proc/{process.child.pid}/statm").open("rb") as statm:
            while not is_over.wait(POLL_SECONDS):
                resident = int(os.pread(statm.fileno(), 128, 0).split()[1]) * resource.getpagesize()
                if resident > cap:
                    fatal_size = resident
                    process.child.kill()
                    loop.call_soon_threadsafe(cut_short)
                    return

    def cut_short() -> None:
        if not is_over.is_set():
            block.reschedule(loop.time())

    # A thread, since the event loop can be busy for seconds with making the load.
    watchdog = threading.Thread(target=watch)
    try:
        async with asyncio.timeout(None) as block:
            watchdog.start()
            yield
    finally:
        is_over.set()
        watchdog.join()
        if fatal_size:
            raise ChildProcessError(f"killed at {fatal_size / MIB:.1f} MiB, over the cap of {cap // MIB}") from None
