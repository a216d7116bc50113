"""A worker's limits, and the grader's watch from outside over its memory, processes and files."""

import math
import os
import re
import shutil
import stat
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import psutil

MB = 2**20


@dataclass(frozen=True)
class Limits:
    seconds: float = 30
    """For one cell, or one round."""
    memory_mb: int = 2048
    """Resident, not address space, of which CUDA reserves a great deal."""
    processes: int = 32
    threads: int = 1024
    disk_mb: int = 256
    output_mb: int = 16

    def beside(self, files: Mapping[str, bytes]) -> "Limits":
        """Adds room for the files that a worker is given, beside what it may write."""
        return replace(self, disk_mb=self.disk_mb + sum(map(len, files.values())) // MB)

    def on_a_gpu(self) -> "Limits":
        """CUDA's libraries take gigabytes, and XLA starts a compiler for each core of the host."""
        cores = os.cpu_count() or 1
        return replace(
            self,
            memory_mb=self.memory_mb + 4096 + 64 * cores,
            processes=self.processes + cores,
            threads=self.threads + 8 * cores,
            disk_mb=self.disk_mb + 1024,  # For the driver's compile cache.
        )


@dataclass(frozen=True)
class Usage:
    """What a worker and all that it started use, in the terms of `Limits`."""

    seconds: float = 0
    memory_mb: float = 0
    processes: int = 0
    threads: int = 0
    disk_mb: float = 0

    @staticmethod
    def most_of(usages: Iterable["Usage"]) -> "Usage":
        return Usage(*map(max, zip(*map(astuple, usages), strict=True)))


def group_of(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                members.append(psutil.Process(pid))
    return members


def _unnamed_file_bytes(process: psutil.Process) -> dict[tuple[int, int], int]:
    """Measures deleted and in-memory files, which don't show in the scratch folder."""
    files = {}
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(OSError):
            file = descriptor.stat()
            if stat.S_ISREG(file.st_mode) and file.st_nlink == 0:
                files[file.st_dev, file.st_ino] = file.st_blocks * 512
    return files


def usage_of(leader: int, scratch: Path, limits: Limits) -> Usage:
    members = group_of(leader)
    if len(members) > limits.processes:  # They may be multiplying, so there is no time for more.
        return Usage(processes=len(members))
    memory, threads, unnamed = 0, 0, {}
    for process in members:
        with suppress(OSError, psutil.Error):
            # Forks share most of their pages, which only the slower measure takes into account.
            memory += process.memory_full_info().pss if members[1:] else process.memory_info().rss
            threads += process.num_threads()
            unnamed.update(_unnamed_file_bytes(process))
    disk = bytes_used(scratch) + sum(unnamed.values())
    return Usage(0, memory / MB, len(members), threads, disk / MB)


def breach(used: Usage, limits: Limits) -> tuple[str, str] | None:
    """Names the kind of limit that has been passed, if any, and gives the words for it."""
    if used.processes > limits.processes:
        return "processes", f"started more than {limits.processes} processes"
    if used.memory_mb > limits.memory_mb:
        return "memory", f"used more than {limits.memory_mb} MB of memory"
    if used.threads > limits.threads:
        return "processes", f"started more than {limits.threads} threads"
    if used.disk_mb >= limits.disk_mb:
        return "disk", f"wrote too many files, or more than {limits.disk_mb} MB"
    return None


def starved(leader: int, seconds: float) -> bool:
    """Says whether the group spent `seconds` mostly ready to run, but not running."""
    running = queueing = 0.0
    for process in group_of(leader):
        with suppress(OSError, ValueError, psutil.Error):
            running += sum(process.cpu_times()[:4])
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                queueing += int((thread / "schedstat").read_text().split()[1]) / 1e9
    return running < seconds / 4 and queueing > seconds / 2


MAX_ENTRIES = 10_000


def bytes_used(folder: Path) -> float:
    """Measures a folder. One that has too many entries or can't be inspected is infinite."""
    total, entries, waiting = 0, 0, [str(folder)]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as listing:
                for entry in listing:
                    entries += 1
                    if entries > MAX_ENTRIES:
                        return float("inf")
                    total += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return float("inf")
    return total


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # Locked or very deep folders. Neither command follows links.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, "--", folder], capture_output=True)


_EVERY = 0.005
_FILES_MB = 16
"""A round that writes more than this may be keeping its arrays in files."""


@dataclass
class WatchedMemory:
    highest_mb: float = 0.0
    elsewhere: bool = False
    """It had other processes or large files, whose memory is not in `highest_mb`."""


def _megabytes(pid: int) -> dict[str, float]:
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return {name: int(kb) / 1024 for name, kb in re.findall(r"^(\w+):\s+(\d+) kB$", status, re.M)}


def held_mb(pid: int) -> float:
    """Measures resident memory, without the pages of libraries, which belong to no answer."""
    now = _megabytes(pid)
    return now.get("VmRSS", 0) - now.get("RssFile", 0)


@contextmanager
def watching(pid: int, scratch: Path, given_mb: float) -> Iterator[WatchedMemory]:
    """Measures a worker's peak. The kernel keeps it, so none is too short to be seen.

    The worker can't reset that record, because it may not write to /proc. `given_mb` is the size
    of the files that it was given.
    """
    seen, done, libraries = WatchedMemory(), threading.Event(), math.inf

    def look() -> None:
        nonlocal libraries
        libraries = min(libraries, _megabytes(pid)["RssFile"])
        used = usage_of(pid, scratch, Limits())
        seen.elsewhere |= used.processes > 1 or used.disk_mb > given_mb + _FILES_MB

    def keep_looking() -> None:
        with suppress(OSError, KeyError):  # It has ended, and the request will say why.
            while not done.wait(_EVERY):
                look()

    look()
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    watcher = threading.Thread(target=keep_looking)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()
    look()
    seen.highest_mb = _megabytes(pid)["VmHWM"] - libraries
