"""pip's options, as a requirements file or an install command spells them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from envpin.util.errors import InputError
from envpin.util.redact import excerpt


class OptionSyntax(NamedTuple):
    """The options that one place takes."""

    with_value: frozenset[str]
    flags: frozenset[str]
    aliases: Mapping[str, str]
    unabbreviated: frozenset[str] = frozenset()
    """The options that count only when they are written in full."""
    open_ended: bool = False
    """Whether any other option passes for a flag."""

    def long_name(self, written: str) -> str | None:
        """Return the option that `written` names. As in pip, any start of a name will do if no other name has it."""
        names = {*self.with_value, *self.flags, *self.aliases}
        if written not in names:
            starting = [name for name in names - self.unabbreviated if written[2:] and name.startswith(written)]
            if len(starting) != 1:
                return written if self.open_ended else None
            written = starting[0]
        return self.aliases.get(written, written)


def long_options(names: str) -> frozenset[str]:
    return frozenset(f"--{name}" for name in names.split())


_WITH_VALUE = long_options(
    "requirement constraint editable index-url extra-index-url find-links no-binary only-binary all-releases "
    "only-final trusted-host use-feature hash config-settings"
)
_FLAGS = long_options("pre no-index prefer-binary require-hashes no-require-hashes")
_ALIASES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "-U": "--upgrade",
    "--pypi-url": "--index-url",
}
# pip takes these no longer, or only on its command line, and people write them in files all the same.
_TOLERATED_WITH_VALUE = long_options("global-option install-option")
_TOLERATED_FLAGS = long_options("no-deps no-cache-dir upgrade no-build-isolation")
IN_FILE = OptionSyntax(
    _WITH_VALUE | _TOLERATED_WITH_VALUE,
    _FLAGS | _TOLERATED_FLAGS,
    _ALIASES,
    unabbreviated=_TOLERATED_WITH_VALUE | _TOLERATED_FLAGS,
)

# From `pip install --help` (26.3) and `uv pip install --help` (0.13).
_PIP_WITH_VALUE = long_options(
    "build-constraint requirements-from-script target platform python-version implementation abi root prefix src "
    "source source-dir source-directory upgrade-strategy progress-bar root-user-action report group refresh-package "
    "uploaded-prior-to python log log-file local-log keyring-provider proxy retries timeout default-timeout "
    "exists-action cert client-cert cache-dir use-deprecated resume-retries"
)
_UV_WITH_VALUE = long_options(
    "no-editable-package override overrides excludes build-constraints extra python-platform output-format "
    "torch-backend index-strategy upgrade-package upgrade-group resolution prerelease prerelease-package fork-strategy "
    "exclude-newer exclude-newer-package no-sources-package reinstall-package link-mode config-setting color "
    "config-settings-package no-build-isolation-package allow-insecure-host directory project config-file"
)
PIP_INSTALL = OptionSyntax(
    IN_FILE.with_value | _PIP_WITH_VALUE,
    IN_FILE.flags | long_options("force-reinstall ignore-installed dry-run"),
    {**_ALIASES, "-t": "--target", "-I": "--ignore-installed"},
    open_ended=True,
)
UV_PIP_INSTALL = PIP_INSTALL._replace(
    with_value=PIP_INSTALL.with_value | _UV_WITH_VALUE,
    aliases={
        **PIP_INSTALL.aliases,
        "-p": "--python",
        "-P": "--upgrade-package",
        "-b": "--build-constraints",
        "--requirements": "--requirement",
        "--constraints": "--constraint",
        "--default-index": "--index-url",
        "--index": "--extra-index-url",
        "--reinstall": "--force-reinstall",
    },
)


def parse_options(words: Sequence[str], syntax: OptionSyntax, origin: str) -> Iterator[tuple[str, str]]:
    """Yield each option's long name with its value. A word that is no option has the empty name."""
    waiting = list(reversed(words))
    while waiting:
        word = waiting.pop()
        if not word.startswith("-"):
            yield "", word
            continue
        written, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:].lstrip("="))
        name = syntax.long_name(written.lower() if written[2:] else written) or syntax.long_name(written.swapcase())
        if name is None:
            raise InputError(f"{origin}: {excerpt(word)} is not an option of pip's", "Correct or remove it.")
        if name in syntax.with_value and not value:
            if not waiting:
                raise InputError(f"{origin}: {name} needs a value", "Give one, or remove the option.")
            value = waiting.pop()
        elif name not in syntax.with_value and value and not written[2:]:
            waiting.append(f"-{value}")  # Short options may be run together, as in -qU.
        if "\0" in value:
            raise InputError(f"{origin}: the value of {name} is not text", "Correct that line.")
        yield name, value
