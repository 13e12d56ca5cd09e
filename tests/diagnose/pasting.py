"""Real reports as text, and the ways in which people paste it."""

import html
import json
import re
from pathlib import Path

from envpin.util.files import read_toml

SHARED = Path(__file__).parents[3] / "shared" / "cases" / "reports.toml"
FURTHER = Path(__file__).with_name("reports.toml")
_FLAGS = {"gpu": "gpu", "driver": "driver", "os": "platform", "python": "python", "nvcc": "nvcc", "gcc": "gcc"}


def cases(path):
    return [case for case in read_toml(path)["case"] if "log" in case] if path.exists() else []


def stated(case):
    """The keyword arguments of `make_target`."""
    env = case.get("env", {})
    return {flag: env[key] for key, flag in {**_FLAGS, "glibc": "glibc"}.items() if key in env}


def _each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines()).encode()


def _chinese(text):
    return f"运行时报错如下：{text.strip()}请问怎么解决？谢谢！"  # noqa: RUF001


def _jupyter(text):
    """IPython lists the source around a frame, with messages that were never raised."""
    frame = """File /env/lib/site-packages/torch/cuda/__init__.py:298, in _lazy_init()
    283 if _is_in_bad_fork():
    284     raise RuntimeError(
    285         "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
    287     )
    289     raise AssertionError("Torch not compiled with CUDA enabled")
--> 298 torch._C._cuda_init()

"""
    return (frame + text).encode()


PASTINGS = {
    "colours": lambda text: re.sub(r"(\w+)(\W+\w+\W+\w+)", "\x1b[1;31m\\1\x1b[0m\x1b[K\\2", text).encode(),
    "colours-without-escape": _each_line("[0;31m{}[0m"),
    "timestamps": _each_line("2025-03-01T12:34:56.7890123Z {}"),
    "logging": _each_line("[2025-03-01 12:34:56,789] {}"),
    "rank": _each_line("[rank0]: {}"),
    "buildkit": _each_line("#12 34.56 {}"),
    "compose": _each_line("trainer-1  | {}"),
    "markdown": _each_line("> > {}"),
    "fenced": lambda text: f"### Describe the bug\n```python\n{text}```\n".encode(),
    "html": lambda text: html.escape(text).encode(),
    "json": lambda text: json.dumps({"error": text}).encode(),
    "jupyter": _jupyter,
    "flattened": lambda text: " ".join(text.split()).encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "chinese": lambda text: _chinese(text).encode(),
    "gbk": lambda text: _chinese(text).encode("gbk", "replace"),
}
