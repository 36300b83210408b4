"""A server under test, and what Linux says that it costs."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

MIB = 1 << 20


class Process:
    def __init__(self, child: subprocess.Popen[bytes], log: Path, launched_at: float) -> None:
        self.child, self.log, self.launched_at = child, log, launched_at

    def family(self) -> list[int]:
        pids = [self.child.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(FileNotFoundError, ProcessLookupError):
                    pids.extend(map(int, children.read_text().split()))
        return pids

    def cpu_seconds(self) -> float:
        """User and system time, from clocks that are finer than the ticks in /proc."""
        total, clock = 0.0, ctypes.c_int()
        for pid in self.family():
            if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                total += time.clock_gettime(clock.value)
        return total

    def resident(self) -> int:
        return self._memory("VmRSS:")

    def peak_resident(self) -> int:
        return self._memory("VmHWM:")

    def forget_peak(self) -> None:
        Path(f"/proc/{self.child.pid}/clear_refs").write_text("5")

    def _memory(self, field: str) -> int:
        lines = (line for pid in self.family() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    def ensure_running(self) -> None:
        if self.child.poll() is not None:
            last_words = self.log.read_text(errors="replace")[-3000:]
            raise ChildProcessError(f"{self.child.args!r} ended with status {self.child.returncode}:\n{last_words}")

    async def wait_until(self, is_ready: Callable[[], bool]) -> None:
        async with asyncio.timeout(300):
            started = time.monotonic()
            while not is_ready():
                self.ensure_running()
                await asyncio.sleep(max(0.001, (time.monotonic() - started) / 200))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="outrigger-bench-") as folder:
        yield Path(folder)


@contextmanager
def running(
    command: Sequence[str | Path], home: Path, variables: Mapping[str, str] | None = None, core: int | None = None
) -> Iterator[Process]:
    """The user's keys and proxies stay out of the environment."""
    if core is not None:
        command = ["taskset", "--cpu-list", str(core), *command]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **(variables or {})}
    launched_at = time.perf_counter()
    with (home / "log").open("wb") as log:
        child = subprocess.Popen(
            command, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        )
    try:
        yield Process(child, home / "log", launched_at)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
