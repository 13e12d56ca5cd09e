"""Build the stand-in driver."""

import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def build_driver(folder, functions=()):
    """Put libcuda.so.1 and NVML into `folder`, for LD_LIBRARY_PATH. Any of `functions` that it lacks just succeeds."""
    source = (HERE / "driver.c").read_text()
    source += "".join(
        f"int {name}() {{ return 0; }}\n" for name in set(functions) if not re.search(rf"\b{name}\(", source)
    )
    folder.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    for name in ("libcuda.so", "libnvidia-ml.so.1"):
        (folder / name).symlink_to("libcuda.so.1")
    return folder
