"""Which of a project's files reach an image."""

import subprocess

import pytest
from docker.utils import exclude_paths

from envpin.images.context import files_to_send
from envpin.images.selection import ignore_patterns, left_out

LOGIN = "https://me:hunter2@index.example/simple"
PROJECT = {"requirements.txt": "numpy", "src/train.py": ""}
SECRETS = {
    **dict.fromkeys(("id_rsa", ".envrc", "prod.env", "_netrc", ".condarc", "src/auth.toml", "src/.ENV"), "x"),
    "requirements-dev.txt": f"-i {LOGIN}".encode("utf-16"),
    "Pipfile": f'[[source]]\r\nurl = "{LOGIN}"',
    "src/run.sh": "export HF=hf_abcdefghijklmnopqrstuVWX1",
    "src/deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk=\n",
}


@pytest.fixture(params=["in-place", "copied"])
def sent(request, render):
    """The project's files that `image build` sends, after checking that a plain `docker build` sends the same."""

    def files(root):
        out = render("numpy", root=root, out=root if request.param == "in-place" else None).out
        by_hand = exclude_paths(str(out), ignore_patterns((out / ".dockerignore").read_text(errors="replace")))
        ours, theirs = (
            {name.removeprefix(".envpin-image/project/") for name in names if (out / name).is_file()}
            for names in (files_to_send(out)[0], by_hand)
        )
        assert ours - {"Dockerfile"} == theirs - {"Dockerfile"}
        return {name for name in ours if not name.startswith((".envpin-image", "Dockerfile", ".git", ".docker"))}

    return files


def git(root, *words):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *words], cwd=root, check=True)


@pytest.mark.parametrize("own", ["", "*\n!src\n!*.*\n", "!src/**", "!*.txt\n!**/*.sh"])
def test_credentials_stay_out_whatever_is_let_in_wholesale(sent, write, own):
    assert sent(write(PROJECT | SECRETS | {".dockerignore": own})) == set(PROJECT)


def test_each_is_named_and_code_is_only_warned_of(render, write):
    root = write(PROJECT | SECRETS | {"src/db.py": f"URL = {LOGIN!r}", "README.md": LOGIN})
    withheld, exposed = (finding.message for finding in left_out(files_to_send(render("numpy", root=root).out)[1]))
    assert withheld.endswith(": " + ", ".join(sorted(SECRETS)))
    assert exposed == "in the image, though they seem to hold credentials: README.md, src/db.py"


def test_a_line_that_names_a_file_brings_it_back(sent, write):
    files = {"src/server.pem": "", "w/a.pt": "", "w/b.pt": "", ".gitignore": "w/", "other.key": ""}
    root = write(PROJECT | files | {".dockerignore": "!src/*.pem\n!w/a.pt\n"})
    assert sent(root) == {*PROJECT, "src/server.pem", "w/a.pt"}


def test_what_git_ignores_stays_out_unless_it_is_tracked(sent, write):
    files = {".gitignore": "data/\n*.log\n.envpin-image\n", "src/.gitignore": "local.py", "src/data/loader.py": ""}
    root = write(PROJECT | files | dict.fromkeys(("data/big.bin", "a b\u00e9.log", "src/local.py", "mine.txt"), ""))
    git(root, "init", "-q")
    git(root, "add", "-f", "src/data/loader.py")
    (root / ".git/info/exclude").write_text("mine.txt")
    assert sent(root) == {*PROJECT, "src/.gitignore", "src/data/loader.py"}


def test_so_does_what_a_submodule_ignores(sent, write):
    root = write(PROJECT | {".gitmodules": "", "lib/.gitignore": "out.bin", "lib/out.bin": ""})
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "x")):
        git(root / "lib", *words)
    git(root, "init", "-q")
    git(root, "add", "--no-warn-embedded-repo", "lib")
    assert sent(root) == {*PROJECT, "lib/.gitignore"}


def test_a_repositorys_own_settings_run_no_program(sent, write, tmp_path):
    root = write(PROJECT)
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "config", "core.fsmonitor", f"touch {tmp_path}/ran #")
    assert (sent(root), (tmp_path / "ran").exists()) == (set(PROJECT), False)


def test_a_secret_that_came_after_the_dockerfile_stays_out(render, write):
    root = write(PROJECT)
    render("numpy", root=root, out=root)
    write({"src/config.yaml": f"index: {LOGIN}"})
    files, selection = files_to_send(root)
    assert ("src/config.yaml" in files, selection.secrets) == (False, ["src/config.yaml"])


@pytest.mark.parametrize("own", [b"caf\xe9/\r\n# \xcf\xf0\xe8\r\n", b"no-line-end", "donn\u00e9es\n".encode()])
def test_the_users_own_bytes_stay(render, write, own):
    root = write(PROJECT | {".dockerignore": own})
    for _ in range(2):
        render("numpy", root=root, out=root)
        assert (root / ".dockerignore").read_bytes().partition(b"# <<< envpin\n")[2] == own
