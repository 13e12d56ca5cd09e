"""Install a broken pair, diagnose its real traceback, run the printed command, and try the code again.

By default `diagnose` sees the traceback alone, and its command uses pip. With --venv it also reads the environment, and
its command uses uv. A CUDA torch takes 5 GB of the installer's cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from starts import VARIABLES

from envpin.index.settings import read_settings
from envpin.util.files import read_toml
from uv import find_uv_bin


def outcome(case, use_venv):
    """Return whether the printed command mends the case, and what to say of it."""
    path = os.pathsep.join([str(Path(find_uv_bin()).parent), os.environ["PATH"]])
    variables = {**os.environ, **VARIABLES, "PATH": path, "UV_DEFAULT_INDEX": read_settings().default_index.url}
    with tempfile.TemporaryDirectory() as folder:

        def run(*command, **options):
            return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, **options)

        venv = Path(folder, "venv")
        Path(folder, "main.py").write_text(case["code"])
        run("uv", "venv", "--python", case.get("python", "3.11"), venv, check=True)
        installed = run("uv", "pip", "install", "--python", venv, *case["install"].split(), *["pip"] * (not use_venv))
        if "then" in case:  # What pip lets through with a warning.
            installed = run("uv", "pip", "install", "--python", venv, "--no-deps", case["then"])
        if installed.returncode:
            return False, f"does not install: {installed.stderr}"
        if not (broken := run(venv / "bin/python", "main.py")).returncode:
            return False, "is not broken"
        flags = [*["--venv", venv] * use_venv, *["--online"] * case.get("online", False)]
        answer = json.loads(
            run(sys.executable, "-m", "envpin", "diagnose", "-", "--json", *flags, input=broken.stderr).stdout
        )
        if not answer["command"]:
            return False, f"gets no command: {answer['line']}"
        variables["PATH"] = os.pathsep.join([str(venv / "bin"), path])
        mended = run("sh", "-c", f"{answer['command']} && python main.py")
        return not mended.returncode, " ".join(answer["pins"]) + (f"\n{mended.stderr}" if mended.returncode else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the cases to run, counted from 1; by default all")
    parser.add_argument("--venv", action="store_true")
    args = parser.parse_args()
    cases = read_toml(Path(__file__).with_name("fixes.toml"))["case"]
    numbers, libraries, passed = args.numbers or range(1, len(cases) + 1), set(), 0
    for number in numbers:
        case = cases[number - 1]
        is_mended, said = outcome(case, args.venv)
        passed += is_mended
        libraries.update([case["library"]] * is_mended)
        first, *rest = said.strip().splitlines()
        print(f"{number:2} {'mended' if is_mended else 'FAILS':6} {case['library']:18} {first}", flush=True)
        print("".join(f"      {line[:300]}\n" for line in rest[-6:]), end="", flush=True)
    print(f"{passed} of {len(numbers)} mended, over {len(libraries)} libraries; the target is 20 libraries")


if __name__ == "__main__":
    main()
