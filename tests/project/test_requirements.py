import random

import pytest

from envpin.index.model import Index
from envpin.project.read import read_project
from envpin.util.errors import InputError

HASH = "sha256:" + "ab" * 32
SAMPLE = f"""\
--extra-index-url https://example.invalid/simple  # private
-f ./wheels
Torch[Opt_Einsum]==2.1.2+CU121 \\
    --hash={HASH}
numpy >= 1.24, <2 ; python_version < "3.12"
-e git+https://example.invalid/org/clip.git@v1#egg=clip&subdirectory=src
kernels @ https://example.invalid/kernels-1.0%2Bcu121-py3-none-any.whl#sha256={"cd" * 32}
"""


def meaning(project):
    links = [(link.kind, link.name, link.location, link.revision, link.subdirectory) for link in project.links]
    return [(str(one.requirement), one.hashes) for one in project.dependencies], links, project.indexes


def test_every_form(tree):
    root = tree({"requirements.txt": SAMPLE})
    assert meaning(read_project(root)) == (
        [("torch[opt-einsum]==2.1.2+cu121", (HASH,)), ('numpy<2,>=1.24; python_version < "3.12"', ())],
        [
            ("git", "clip", "https://example.invalid/org/clip.git", "v1", "src"),
            ("archive", "kernels", "https://example.invalid/kernels-1.0%2Bcu121-py3-none-any.whl", "", ""),
        ],
        [Index("https://example.invalid/simple"), Index((root / "wheels").as_uri(), "links")],
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", " \t\n"])
def test_any_encoding_and_line_end_reads_alike(tree, encoding, ending):
    expected = meaning(read_project(tree({"requirements.txt": SAMPLE})))
    saved = (
        ("# caf\u00e9\n\n" + SAMPLE.replace(" >= ", "\t>= " if encoding == "cp1252" else "\t>=\u00a0"))
        .replace("\n", ending)
        .encode(encoding)
    )
    assert meaning(read_project(tree({"requirements.txt": saved}))) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "git+ssh://git@example.invalid/a/b.git@feature/x",
            ("git", "", "ssh://git@example.invalid/a/b.git", "feature/x"),
        ),
        ("-e git+git@example.invalid:a/b.git#egg=B-1.0", ("git", "b", "ssh://git@example.invalid/a/b.git", "")),
        ("b@git+https://example.invalid/b.git", ("git", "b", "https://example.invalid/b.git", "")),
        ("https://example.invalid/b/main.zip", ("archive", "", "https://example.invalid/b/main.zip", "")),
    ],
)
def test_links(tree, line, expected):
    assert meaning(read_project(tree({"requirements.txt": line})))[1][0][:4] == expected


def test_includes_and_constraints_are_relative_to_their_file(tree):
    files = {
        "requirements.txt": "-r deps/a.txt\n-rdeps/b.txt",
        "deps/a.txt": "-r b.txt\n-c c.txt\na",
        "deps/b.txt": "b",
    }
    project = read_project(tree({**files, "deps/c.txt": "numpy<2", "requirements-dev.txt": "pytest"}))
    assert [(one.name, one.origin) for one in project.dependencies] == [("b", "deps/b.txt:1"), ("a", "deps/a.txt:3")]
    assert [str(one.requirement) for one in project.constraints] == ["numpy<2"]
    assert "requirements-dev.txt" in project.left_out[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "a\n-r b.txt", "b.txt": "\n#\n-r requirements.txt"}, "b.txt:2: an include cycle"),
        ({"requirements.txt": "a\n-r big.txt", "big.txt": b"#" * 5_000_001}, "requirements.txt:2: "),
        ({"requirements.txt": "a\n-r gone.txt"}, "requirements.txt:2: cannot read"),
        ({"requirements.txt": "a\n\ntorch=1.7"}, "requirements.txt:3: 'torch=1.7' is not a requirement"),
        ({"requirements.txt": "--frobnicate"}, "requirements.txt:1: '--frobnicate' is not an option"),
        ({"requirements.txt": "a --hash=sha256:12"}, "requirements.txt:1: 'sha256:12' is not a hash"),
        ({"requirements.txt": "-i https://${NO_SUCH_TOKEN}@example.invalid"}, "NO_SUCH_TOKEN is not set"),
        ({"requirements.txt": "hg+https://me:hunter2@example.invalid/" + "a" * 90}, "requirements.txt:1: cannot fetch"),
        ({"environment.yml": "dependencies:\n  - a\n  - pip:\n    - b=1"}, "environment.yml:4: "),
        ({"environment.yml": "dependencies:\n  - a\n b: ["}, "environment.yml:3: not valid YAML"),
        ({"pyproject.toml": '[project]\ndependencies = [\n"a",\n"b >"]'}, "pyproject.toml:4: "),
        ({"pyproject.toml": "[project]\ndependencies = 3"}, "pyproject.toml:2: project.dependencies must be a list"),
        ({"pyproject.toml": "[tool.envpin]\npython = 3.10"}, "pyproject.toml:2: python must be in quotes"),
        ({"pyproject.toml": "[tool.envpin]\ndrivr = 535"}, "Did you mean driver?"),
        ({"setup.cfg": "[options]\nnonsense"}, "setup.cfg:2: "),
        ({"requirements.txt": "-i https://me:a/hunter2@example.invalid"}, "is not the URL of an index"),
        ({"requirements.txt": "git+https://me:a/hunter2@example.invalid/b"}, "is not a URL or a path"),
        ({"requirements.txt": "# nothing"}, "found no requirements in requirements.txt"),
        ({"README.md": ""}, "has no requirements.txt"),
    ],
)
def test_bad_input_exits_2_with_its_place(cli, tree, files, message):
    result = cli("lock", tree(files), "--gpu", "a100")
    assert result.code == 2
    assert message in result.err and "hunter2" not in result.err


def test_any_text_is_read_or_refused_with_its_line(tmp_path):
    chance, path = random.Random(751), tmp_path / "requirements.txt"
    pieces = [
        *"\\#;@[]()'\"=<>!~,:/.%&${}*- \t\n\u00e9",
        "-r ",
        "-e ",
        "-f ",
        "--hash=",
        "git+",
        "file:",
        "://",
        "${HOME}",
    ]
    outcomes = set()
    for _ in range(600):
        text = list(chance.choice(SAMPLE.splitlines()))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.randint(0, 3)] = chance.choice(pieces)
        path.write_text("".join(text), encoding="utf-8")
        try:
            outcomes.add(bool(read_project(path, code=False)))
        except InputError as error:
            assert error.message.startswith("requirements.txt:"), "".join(text)
            outcomes.add(False)
    assert outcomes == {True, False}
