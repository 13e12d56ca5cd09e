import pytest

import envpin
from world import rule, wheel, write

MACHINE = ("--gpu", "a100", "--driver", "535", "--platform", "linux")
PRIVATE = 'format = 1\n[[build]]\nversion = "1.0"\nplatform = "linux"\ncuda = "12.1"\ncubin = "9.0"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_private_package_is_data_alone_however_it_was_saved(cli, tmp_path, monkeypatch, encoding):
    (tmp_path / "builds").mkdir()
    (tmp_path / "builds/Our_Ops.TOML").write_bytes(PRIVATE.replace("\n", "\r\n").encode(encoding))
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path))
    result = cli("check", *MACHINE, "our.ops==1.0", "--json")
    assert (result.code, result.json["findings"][0]["cause"]) == (1, "arch-not-in-build")


def test_later_layers_replace_builds_and_disable_rules(tmp_path):
    def verdict(*layers):
        return envpin.check(
            "ops==1.0", gpu="a100", driver="535", platform="linux", matrix=[tmp_path / it for it in layers]
        ).verdict

    write(tmp_path / "a", "builds/ops.toml", build=[wheel("1.0", cubin="9.0")])
    write(tmp_path / "b", "builds/ops.toml", build=[wheel("1.0", cubin="8.0")])
    write(tmp_path / "c", "rules/ops.toml", rule=[rule()])
    write(tmp_path / "d", "rules/ops.toml", rule=[{"id": "r", "disabled": True}])
    assert [verdict(*layers) for layers in ("a", "ab", "abc", "abcd")] == ["broken", "works", "broken", "works"]


def test_the_cache_follows_edits_and_survives_damage(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "cache"))
    command = ("check", *MACHINE, "ops==1.0", "--matrix", tmp_path / "m")
    write(tmp_path / "m", "builds/ops.toml", build=[wheel("1.0", cubin="9.0")])
    assert cli(*command).code == 1
    write(tmp_path / "m", "builds/ops.toml", build=[wheel("1.0", cubin="8.0")])
    assert cli(*command).code == 0
    for entry in (tmp_path / "cache/parsed").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert cli(*command).code == 0
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "m/builds/ops.toml"))
    assert cli(*command).code == 0


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("builds/torch.toml", "format = 1\n[[build", "not valid TOML"),
        ("builds/torch.toml", "[[build]]", "does not state its format"),
        ("builds/torch.toml", "format = 2", "Upgrade envpin"),
        ("builds/torch.toml", PRIVATE.replace("9.0", "nine"), "build[1].cubin"),
        ("rules/torch.toml", "format = 1\nrule = 3", "must be a list"),
        ("cuda.toml", "format = 1\n[[toolkit]]\nlinux = '1'", "toolkit[1].cuda: is missing"),
        ("matrix.toml", "format = 1\npythons = ''", "pythons"),
        ("gpus.toml", "\0\0\0\0\1\2", "not a text file"),
    ],
)
def test_a_bad_file_exits_2_with_its_name(cli, tmp_path, file, text, said):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    result = cli("resolve", *MACHINE, "--matrix", tmp_path)
    assert result.code == 2
    assert str(tmp_path / file) in result.err and said in result.err
