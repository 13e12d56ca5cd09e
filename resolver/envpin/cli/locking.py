"""What `lock` and `dockerfile` share: their flags, the locking itself, and its report."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envpin.cli import options
from envpin.cli.output import clean, print_json, say
from envpin.util.errors import InputError
from envpin.util.guard import inside

if TYPE_CHECKING:
    from envpin.lockfile.model import LockResult
    from envpin.matrix.store import Matrix
    from envpin.model import Finding, Target
    from envpin.project.model import Project


@dataclass(frozen=True)
class Locked:
    project: Project
    matrix: Matrix
    out: Path
    result: LockResult


def add_lock_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", type=Path, default=Path(), metavar="PATH", help="a project, or one of its dependency files"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write; default envpin-lock in the project")
    group = parser.add_argument_group("locking")
    group.add_argument("--extra", action="append", metavar="NAME", help="include an extra; repeatable")
    group.add_argument("--group", action="append", metavar="NAME", help="include a dependency group; repeatable")
    group.add_argument("--profile", metavar="NAME", help="use [tool.envpin.targets.NAME] of pyproject.toml")
    group.add_argument("--relax", action="store_true", help="move the fewest pins by the least, if they cannot work")
    group.add_argument("--no-build", action="store_true", help="run no build script, and read source packages instead")
    mode = group.add_mutually_exclusive_group()
    mode.add_argument("--upgrade", action="store_true", help="ignore the pins of the existing lock")
    mode.add_argument("--upgrade-package", action="append", metavar="NAME", help="ignore one of them; repeatable")
    mode.add_argument("--locked", action="store_true", help="write nothing, and exit 1 if the lock is stale")
    options.add_target_flags(parser)
    options.add_choice_flags(parser)
    options.add_common_flags(parser)
    parser.set_defaults(prefer=None)


def progress(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def run_lock(args: Namespace, adapt: Callable[[Target, Matrix], Target] | None = None) -> Locked:
    """`adapt` may change the target once it is known, as an image does with this machine's glibc."""
    from packaging.utils import canonicalize_name

    from envpin.api import staleness
    from envpin.lock.engine import lock_project
    from envpin.project.read import read_project

    matrix = options.load_matrix(args)
    args, out = _with_settings(args)
    project = read_project(args.path, args.extra or (), args.group or ())
    if not (project.dependencies or project.links or project.installable):
        files = ", ".join(map(project.label, project.files))
        hint = "".join(f"Left out: {text}. " for text in project.left_out) or "Check that this is the file you meant."
        raise InputError(f"found no requirements in {files}", hint.strip())
    if str(args.as_of).lower() == "git":
        from envpin.project.git import last_commit_date

        args.as_of = _recorded(out).get("as-of") if args.locked else None
        args.as_of = args.as_of or last_commit_date(project.root or Path())
    target, chosen = _target(args, matrix), options.options_from(args)
    target = adapt(target, matrix) if adapt else target
    if not args.json:
        _describe(project)
    if args.locked:
        from envpin.lock.fingerprint import check_locked

        result = check_locked(project, target, matrix, chosen, out, relax=args.relax)
    else:
        upgrade = args.upgrade or {canonicalize_name(name) for name in args.upgrade_package or ()}
        result = lock_project(
            project,
            target,
            matrix,
            chosen,
            out,
            relax=args.relax,
            upgrade=upgrade,
            progress=progress,
            no_build=args.no_build,
        )
    findings = (*result.resolution.findings, *staleness(matrix))
    return Locked(project, matrix, out, replace(result, resolution=replace(result.resolution, findings=findings)))


def _with_settings(given: Namespace) -> tuple[Namespace, Path]:
    """Flags, then `--target`, then `[tool.envpin]`. A bare `--locked` checks the lock for what it was made for."""
    from envpin.lockfile.model import DEFAULT_DIRECTORY
    from envpin.project.settings import project_settings

    args, settings = Namespace(**vars(given)), project_settings(given.path, given.profile)
    root = given.path if given.path.is_dir() else given.path.parent
    own = settings.get("out", DEFAULT_DIRECTORY)
    out = given.out or (root / own if given.locked else inside(root, own))
    if given.target:
        from envpin.host.saved import read_target

        settings = {**settings, **read_target(given.target)}
    if given.locked and not (given.gpu or settings.get("gpu")):
        settings = {**_recorded(out), **settings}
    for key, value in settings.items():
        if not getattr(args, key.replace("-", "_"), None):
            setattr(args, key.replace("-", "_"), value)
    args.prefer, args.target = args.prefer or "proven", None
    return args, out


def _recorded(out: Path) -> dict[str, Any]:
    from envpin.lockfile.store import holds_lock, read_lock
    from envpin.project.settings import flags_in
    from envpin.util.tables import Table

    return flags_in(Table(dict(read_lock(out).request), str(out))) if holds_lock(out) else {}


def _target(args: Namespace, matrix: Matrix) -> Target:
    """The Python that runs envpin says nothing about the one that `sync` will use, so it is never detected."""
    stated = options.target_from(args, matrix, detect=False)
    if stated.gpus or args.locked:
        return stated
    try:
        return replace(options.target_from(args, matrix, detect=True), python=stated.python)
    except InputError as error:
        raise InputError(error.message, f"{error.hint} [tool.envpin] in pyproject.toml can hold it.") from None


def _describe(project: Project) -> None:
    count = len(project.dependencies) + len(project.links)
    say(f"Read {', '.join(map(project.label, project.files))}: {count} requirement{'s' * (count != 1)}", "bold")
    for text in project.noticed:
        say(f"  noticed: {text}")
    for text in project.left_out:
        say(f"  left out: {text}", "dim")
    sys.stdout.flush()


def report(
    locked: Locked, args: Namespace, extra_files: Sequence[Path] = (), extra_findings: Sequence[Finding] = ()
) -> int:
    from envpin.cli.answers import print_resolution

    project, lock = locked.project, locked.result.lock
    resolution = replace(locked.result.resolution, findings=(*locked.result.resolution.findings, *extra_findings))
    files = [str(path) for path in (*locked.result.files, *extra_files)]
    if args.json:
        document = {key: value for key, value in resolution.to_json().items() if key != "install"}
        read = {
            "files": list(map(project.label, project.files)),
            "noticed": project.noticed,
            "left_out": project.left_out,
        }
        changes = [change._asdict() for change in lock.changes] if lock else []
        print_json({**document, "files": files, "project": read, "changes": changes, "lock_hash": lock and lock.hash})
        return int(lock is None)
    if args.locked and lock is None:
        from envpin.cli.output import print_findings

        print_findings(resolution.findings)
        return 1
    print_resolution(resolution, install=False)
    if lock:
        say()
        say(f"{'Up to date' if args.locked else 'Locked'}: {len(lock.packages)} packages in {', '.join(files)}", "bold")
    return int(lock is None)
