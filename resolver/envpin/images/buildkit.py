"""Build with BuildKit, which the `docker` package cannot drive: this runs the `docker` client."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from envpin.images.faults import build_fault
from envpin.util.errors import OutsideError
from envpin.util.process import running
from envpin.util.redact import redact


def build_with_client(
    context: IO[bytes],
    flags: Sequence[str],
    arguments: Mapping[str, str],
    progress: Callable[[str], None],
) -> None:
    """Build a tar archive. Build arguments travel in the environment, where `ps` does not show them."""
    client = os.environ.get("ENVPIN_DOCKER") or shutil.which("docker")
    if not client:
        raise OutsideError("BuildKit needs the `docker` client", "Install it with buildx, or leave out --buildkit.")
    named = [f"--build-arg={name}" for name in arguments]
    command = [client, "build", "--progress=plain", *flags, *named, "-"]
    variables = {**os.environ, **arguments, "DOCKER_BUILDKIT": "1"}
    log: deque[str] = deque(maxlen=200)
    with running(command, stdin=context, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables) as process:
        for line in process.stdout or ():
            log.append(redact(line.decode(errors="replace").rstrip()))
            progress(log[-1])
    if any("buildx component is missing" in line for line in log):
        raise OutsideError(f"{client} has no buildx", "Install buildx, or name another client in ENVPIN_DOCKER.")
    if process.returncode:
        raise build_fault("", "\n".join(log))
