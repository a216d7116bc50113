"""Measuring and removing a scratch folder, whatever an answer has made of it."""

import os
import shutil
import subprocess
from pathlib import Path

MAX_ENTRIES = 10_000


def bytes_used(folder: Path) -> float:
    """Infinite for a folder that has too many entries or can't be inspected."""
    total, entries, waiting = 0, 0, [str(folder)]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as listing:
                for entry in listing:
                    if (entries := entries + 1) > MAX_ENTRIES:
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
