"""Put a Dockerfile that envpin wrote on other base images, without writing it again."""

from __future__ import annotations

import re

from envpin.images.base import LocalBase
from envpin.images.dockerfile import quoted, template
from envpin.images.recipe import LOCAL, is_known_base
from envpin.util.errors import InputError


def _with_image(dockerfile: str, stage: str, image: str, then: str = "") -> str:
    return re.sub(rf"(?m)^FROM \S+ AS {re.escape(stage)}\n", lambda _: f"FROM {image} AS {stage}\n{then}", dockerfile)


def rebased(dockerfile: str, base: str, cuda_base: str) -> str:
    if not base and not cuda_base:
        return dockerfile
    python = re.search(r'uv venv --python "(3\.\d+)', dockerfile)
    if not python:
        raise InputError("envpin did not write this Dockerfile, so --base cannot apply", "Edit its FROM line.")
    base = LocalBase(python[1]).tag if base == LOCAL else base
    if (local := LocalBase.named(base)) and local.python != python[1]:
        raise InputError(f"{base} holds Python {local.python}, and the lock is for {python[1]}", "Use --base local.")
    stages = re.findall(r"(?m)^# CUDA ([\d.]+\d)( with its libraries)?\..*\nFROM \S+ AS (\S+)$", dockerfile)
    if not stages and (cuda := re.search(r"needs the CUDA (\S+) toolkit", dockerfile)):  # It has no such comments.
        stages = [(cuda[1], "libcudnn" in dockerfile, "cuda")]
    for version, full, stage in stages if cuda_base or local else ():
        made = LocalBase(python[1], version, bool(full)).tag
        dockerfile = _with_image(dockerfile, stage, made if cuda_base in ("", LOCAL) else cuda_base)
    if base:
        prepare = template("any-base.Dockerfile")
        dockerfile = _with_image(
            dockerfile, "tools", base, "" if is_known_base(base) or prepare in dockerfile else prepare
        )
        dockerfile = re.sub(r'(?<=image\.base\.name=)"[^"]*"', lambda _: quoted(base), dockerfile)
    return dockerfile
