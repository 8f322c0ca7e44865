"""Helpers that both comparisons share: subprocess execution and Markdown table output."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path


def run_command(*command: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs `command`, and exits with its stderr if the exit code is nonzero."""
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    if process.returncode:
        sys.exit(
            f"{shlex.join(map(str, command))} ended with {process.returncode}:\n{process.stderr}"
        )
    return process


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
