"""Run a command with the building machine's index, credentials and CA certificates, and leave none of them behind.

They come as BuildKit secrets named `index`, `netrc`, `ca` and `variables`. The last is a JSON object of the variables
that the lock's URLs name. `ca` may start with a line that holds a client certificate and the trusted hosts.
The classic builder has no secrets, so there they come in the build argument `ftp_proxy`:
Docker keeps the proxy arguments, and no others, out of an image and its history.
"""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

CARRIER, MARK = "ftp_proxy", "envpin:"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SYSTEM_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")


def take_settings(secrets: Path = Path("/run/secrets")) -> dict[str, str]:
    settings: dict[str, str] = {}
    if os.environ.get(CARRIER, "").startswith(MARK):
        settings.update(json.loads(zlib.decompress(base64.b64decode(os.environ.pop(CARRIER)[len(MARK) :]))))
    for name in ("index", "netrc", "ca", "variables"):
        if (secrets / name).is_file():
            settings[name] = (secrets / name).read_text()
    return settings


def variables(settings: dict[str, str], home: Path) -> dict[str, str]:
    """`home` is thrown away afterwards, with whatever the command cached in it."""
    chosen = {
        "HOME": str(home),
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_INSTALL_DIR": "/opt/uv-python",
        "UV_HTTP_TIMEOUT": "300",
    }
    # uv's cache would keep a token that is part of a URL.
    if os.path.ismount("/var/cache/uv") and not settings.get("variables"):
        chosen.update(UV_CACHE_DIR="/var/cache/uv", UV_LINK_MODE="copy")
    else:
        chosen.update(UV_CACHE_DIR=str(home / "uv"))
    if settings.get("index"):
        chosen.update(dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), settings["index"].strip()))
    if settings.get("netrc"):
        (home / ".netrc").touch(0o600)
        (home / ".netrc").write_text(settings["netrc"])
    authorities = settings.get("ca", "")
    if authorities.startswith(MARK):
        line, _, authorities = authorities[len(MARK) :].partition("\n")
        tls = json.loads(line)
        if tls["trusted"]:
            chosen.update(dict.fromkeys(("UV_INSECURE_HOST", "PIP_TRUSTED_HOST"), " ".join(tls["trusted"])))
        if tls["client"]:
            (home / "client.pem").touch(0o600)
            (home / "client.pem").write_text(tls["client"])
            chosen.update(dict.fromkeys(("SSL_CLIENT_CERT", "PIP_CLIENT_CERT"), str(home / "client.pem")))
    if authorities:
        system = _SYSTEM_CERTIFICATES.read_text() if _SYSTEM_CERTIFICATES.is_file() else ""
        (home / "ca.pem").write_text(f"{system}\n{authorities}")
        chosen.update(dict.fromkeys(_CERTIFICATE_VARIABLES, str(home / "ca.pem")))
    return chosen


def expanded(command: list[str], values: dict[str, str], home: Path) -> tuple[list[str], dict[str, str]]:
    """Return the command with the variables of its requirements file put in, and each package's URL as written."""
    if "-r" not in command:
        return command, {}
    place = command.index("-r") + 1
    text = Path(command[place]).read_text()
    missing = sorted(set(_VARIABLE.findall(text)) - set(values))
    if missing:
        sys.exit(f"The lock needs the variable {missing[0]}. Set it for `envpin image build`, or see docs/images.md.")

    def value(match: re.Match[str]) -> str:
        found = values[match[1]]
        return found.rstrip("/") if "://" in found and text.startswith("/", match.end()) else found

    (home / "requirements.txt").write_text(_VARIABLE.sub(value, text))
    written = dict(re.findall(r"(?m)^(\S+) @ (\S*\$\{\S*)", text))
    return [*command[:place], str(home / "requirements.txt"), *command[place + 1 :]], written


def hide_origins(written: dict[str, str], prefixes: tuple[str, ...] = ("/opt/venv", "/built")) -> None:
    """uv notes the URL that a package came from, which would leave a variable's value in the layer."""
    for path in (path for prefix in prefixes for path in Path(prefix).glob("lib/*/*/*.dist-info/direct_url.json")):
        url = written.get(re.sub(r"[_.]+", "-", path.parent.name.partition("-")[0]).lower())
        if url:
            origin = json.loads(path.read_text())
            origin["url"] = url[len("git+") :].rpartition("@")[0] if url.startswith("git+") else url.partition("#")[0]
            path.write_text(json.dumps(origin))


def main(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as home:
        settings = take_settings()
        command, written = expanded(command, json.loads(settings.get("variables") or "{}"), Path(home))
        code = subprocess.call(command, env={**os.environ, **variables(settings, Path(home))})
        hide_origins(written)
        return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
