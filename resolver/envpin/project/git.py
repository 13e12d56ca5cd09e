"""Fetch git requirements, and date a project."""

from __future__ import annotations

import re
import shutil
from datetime import datetime, timezone
from pathlib import Path

from envpin.index.faults import reason
from envpin.index.urls import host_of, without_credentials
from envpin.project.model import Link
from envpin.util.errors import InputError, OutsideError
from envpin.util.git import git, repository_of
from envpin.util.redact import redact

_FIRST_ANSWER_SECONDS = 20
_MOST_COMMITS = 200
_CODE = (
    *("*.py", "*.cu", "*requirement*.txt", "*requirement*.in", "requirements/*", "*env*.yml", "*env*.yaml"),
    *("pyproject.toml", "setup.cfg", "pixi.toml", "pipfile", "*.lock"),
)


def last_commit_date(root: Path) -> str:
    """Return the day of the last commit in UTC, as indexes date their files."""
    result = git(root, "log", "-1", "--format=%ct")
    if result.returncode or not result.stdout.strip().isdigit():
        raise InputError(f"--as-of git needs a commit, and {root} has none", "Give a date, as in --as-of 2023-06-30.")
    return _day(result.stdout)


def last_code_change(root: Path) -> str:
    """Return the day on which a person last committed to the code or the dependency files under `root`, if any did."""
    if not (repository_of(root) and shutil.which("git")):
        return ""
    # Beside Python files, a notebook is a demonstration that people touch up for years.
    for patterns, most in ((_CODE, 1), (_CODE, _MOST_COMMITS), (["*.ipynb"], _MOST_COMMITS)):
        paths = [*(f":(glob,icase)**/{pattern}" for pattern in patterns), ":(glob,exclude)**/envpin-lock/**"]
        log = ["log", f"-{most}", "--no-merges", "--no-renames", "--format=%ct %an", "--", *paths]
        commits = git(root, *log, timeout=_FIRST_ANSWER_SECONDS, offline=True).stdout.splitlines()
        if by_people := [commit for commit in commits if not commit.endswith("[bot]")]:
            return _day(by_people[0].partition(" ")[0])
    return ""


def _day(seconds: str) -> str:
    try:
        return datetime.fromtimestamp(int(seconds), timezone.utc).date().isoformat()
    except (ValueError, OverflowError, OSError):
        return ""


def check_out(link: Link, folder: Path, commit: str = "", as_of: str = "") -> str:
    """Put a requirement's tree in `folder`, and return its commit. A branch is taken as it stood on `as_of`."""
    folder.mkdir()
    listed = git(folder, "ls-remote", "--", link.location, timeout=_FIRST_ANSWER_SECONDS)
    if listed.returncode:
        raise _unreachable(link, listed.stderr)
    references = {name: sha for sha, _, name in (line.partition("\t") for line in listed.stdout.splitlines())}
    revision = commit or link.revision or "HEAD"
    names = (f"refs/tags/{revision}", f"refs/heads/{revision}", revision)
    reference = next((name for name in names if name in references), None)
    if reference is None and not re.fullmatch(r"[0-9a-fA-F]{4,64}", revision):
        raise _no_revision(link, revision)
    git(folder, "init", "--quiet")
    git(folder, "remote", "add", "origin", "--", link.location)
    dated = bool(as_of and reference and not reference.startswith("refs/tags/"))
    # No --filter: against a server of plain files, a partial clone fetches from itself without end.
    depth = [] if dated else ["--depth=1"]
    if not git(folder, "fetch", "--quiet", *depth, "origin", reference or revision).returncode:
        before = [f"--before={as_of}T23:59:59Z", "--first-parent"] if dated else []
        revision = git(folder, "rev-list", "-1", *before, "FETCH_HEAD").stdout.strip() or "FETCH_HEAD"
    elif (fetched := git(folder, "fetch", "--quiet", "--tags", "origin")).returncode:
        raise _unreachable(link, fetched.stderr)
    else:
        revision = references[reference] if reference else revision
    if git(folder, "checkout", "--quiet", "--detach", revision).returncode:
        raise _no_revision(link, revision)
    return git(folder, "rev-parse", "HEAD").stdout.strip()


def _no_revision(link: Link, revision: str) -> InputError:
    message = f"{link.origin}: {without_credentials(link.location)} has no branch, tag or commit {revision!r}"
    return InputError(message, "Name one that exists, or pass --upgrade if the old lock holds that commit.")


def _unreachable(link: Link, output: str) -> OutsideError:
    url = without_credentials(link.location)
    said = next((line for line in redact(output).splitlines() if line.startswith(("fatal", "ssh"))), "")
    return OutsideError(
        f"{link.origin}: {link.name or 'a requirement'} comes from the git repository {url}, "
        f"and {host_of(url) or 'it'} cannot be reached: {reason(output)}" + (f"\n  git: {said}" if said else ""),
        "Lock where it is reachable, or send git to a copy: git config url.COPY.insteadOf URL.",
    )
