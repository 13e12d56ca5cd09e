"""Keep a project's code off the network and its bytecode out of the project, and end it when envpin ends."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

_NEW_NETWORK, _NEW_USER = 0x40000000, 0x10000000
_SET_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41
_SET_PARENT_DEATH_SIGNAL = 1


def leave_network() -> bool:
    """Move this process to a network of its own, with only a loopback. Tell whether the system allowed it."""
    if sys.platform != "linux":
        return False
    import fcntl

    unshare, user, group = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(_NEW_NETWORK):
        if not _may_map_users(unshare):
            return False
        _become_mapped(unshare, user, group)
    with suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP_AND_RUNNING))
    return True


def end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _become_mapped(unshare: Any, user: int, group: int) -> None:
    if unshare(_NEW_USER | _NEW_NETWORK):
        raise PermissionError("no user namespace")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)


def _may_map_users(unshare: Any) -> bool:
    """Try it in a child first. Ubuntu grants the namespace and then refuses the map, and there is no way back."""
    child = os.fork()
    if child == 0:
        try:
            _become_mapped(unshare, os.getuid(), os.getgid())
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def cache_bytecode_only_in_environment() -> None:
    write, prefix = SourceFileLoader.set_data, os.path.join(sys.prefix, "")

    def set_data(self: Any, path: str, *arguments: Any, **keywords: Any) -> None:
        if path.startswith(prefix):
            write(self, path, *arguments, **keywords)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign]
    sys.dont_write_bytecode = False
