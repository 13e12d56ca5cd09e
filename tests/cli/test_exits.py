"""How every command ends when its input or its streams are bad, and what --verbose adds."""

import json
import subprocess
import sys

import pytest

from envpin.cli.main import _command_names
from envpin.cli.output import print_json
from envpin.util.errors import EnvpinError, InputError, OutsideError

COMMANDS = [name.split("_") for name in _command_names()]


def shell(line):
    return subprocess.run(["sh", "-c", f'"$0" -m envpin {line}', sys.executable], capture_output=True, text=True)


@pytest.mark.parametrize("words", [*COMMANDS, ["nope"], ["matrix"]], ids=" ".join)
def test_bad_usage_is_one_json_object(cli, words):
    result = cli(*words, "--json", "--no-such-flag")
    assert (result.code, set(result.json), result.json["schema"]) == (2, {"schema", "error"}, 1)
    assert result.err == "error: {message}\n{hint}\n".format(**result.json["error"])


@pytest.mark.parametrize(
    ("error", "code", "keys"),
    [
        (InputError("bad", "mend it"), 2, {"error": {"message": "bad", "hint": "mend it"}}),
        (OutsideError("down", "wait"), 3, {"error": {"message": "down", "hint": "wait"}}),
        (EnvpinError("no", "sorry"), 1, {"error": "no", "hint": "sorry"}),
    ],
)
def test_an_error_joins_what_the_command_has_printed(cli, monkeypatch, error, code, keys):
    def run(args):
        print_json({"results": [1]})
        raise error

    monkeypatch.setattr("envpin.cli.commands.resolve.run", run)
    result = cli("resolve", "--json")
    assert (result.code, result.json) == (code, {"schema": 1, "results": [1], **keys})


@pytest.mark.parametrize(("error", "code"), [(PermissionError(13, "Permission denied"), 3), (RecursionError(), 2)])
def test_a_fault_that_any_code_can_meet_is_a_short_error(cli, monkeypatch, error, code):
    def run(args):
        raise error

    monkeypatch.setattr("envpin.cli.commands.resolve.run", run)
    result = cli("resolve", "--json")
    assert (result.code, len(result.err.splitlines()), bool(result.json["error"]["hint"])) == (code, 2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sh and /dev/full")
@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("resolve --gpu a100 >&-", 2, "standard output is closed"),
        ("resolve --gpu a100 --json >&-", 2, "standard output is closed"),
        ("resolve --gpu a100 >/dev/full", 3, "No space left"),
        ("resolve --gpu a100 --json >/dev/full", 3, "No space left"),
        ("diagnose - <&-", 2, "standard input is closed"),
        ("check -r - <&-", 2, "standard input is closed"),
    ],
)
def test_a_closed_or_full_stream_is_a_short_error(line, code, said):
    done = shell(line)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 2), done.stderr
    assert said in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_closed_standard_error_does_not_spill_into_the_json():
    done = shell("resolve --gpu nope --json 2>&-")
    assert (done.returncode, json.loads(done.stdout)["error"]["message"]) == (2, "unknown GPU 'nope'")


@pytest.mark.parametrize("day", ["20240101", "2024/01/01", " 2024-01-01T10:00:00Z"])
def test_a_date_reads_the_same_in_each_spelling(cli, day):
    plain = cli("resolve", "--gpu", "a100", "--json", "--as-of", "2024-01-01")
    assert (plain.code, cli("resolve", "--gpu", "a100", "--json", "--as-of", day).json) == (0, plain.json)


@pytest.mark.parametrize("day", ["2024-W01-1", "2024-13-01", "202401011", "yesterday"])
def test_what_is_no_date_is_refused_under_every_python(cli, day):
    assert cli("resolve", "--gpu", "a100", "--as-of", day).code == 2


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_takes_verbose(cli, capsys, words):
    with pytest.raises(SystemExit):
        cli(*words, "--help")
    assert "--verbose" in capsys.readouterr().out


def test_verbose_logs_to_standard_error_and_only_when_asked(cli):
    line = ("resolve", "--gpu", "a100", "--json", "torch", "tool @ https://me:hunter2@host.invalid/tool-1.0.zip")
    verbose, quiet = cli(*line, "--verbose"), cli(*line)
    assert (verbose.out, quiet.err) == (quiet.out, "")
    assert verbose.err.startswith("debug: envpin resolve") and "hunter2" not in verbose.err
