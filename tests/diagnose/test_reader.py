import gzip
import io
import random
import sys

import pytest

from diagnose.pasting import FURTHER, cases
from envpin.diagnose import reader
from envpin.diagnose.diagnosis import diagnose, name_cause
from envpin.matrix.store import Matrix
from envpin.util.errors import InputError

ERROR = "RuntimeError: Numpy is not available"


@pytest.mark.parametrize("data", [random.Random(0).randbytes(5000), bytes(5000), gzip.compress(ERROR.encode() * 99)])
def test_binary_input_is_refused(data, cli, tmp_path):
    (tmp_path / "log").write_bytes(data)
    result = cli("diagnose", tmp_path / "log")
    assert (result.code, "is not text" in result.err) == (2, True)


def test_a_file_over_the_limit_is_refused_unread(cli, tmp_path):
    with (tmp_path / "log").open("wb") as stream:
        stream.truncate(reader.MAX_BYTES + 1)
    assert "over 1 GB" in cli("diagnose", tmp_path / "log").err


def test_a_pipe_over_the_limit_is_refused_before_any_of_it_is_searched(monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 200_000)
    with pytest.raises(InputError, match="over 1 GB"):
        next(reader.read_stream(io.BytesIO(b"y\n" * 200_000), "the input"))


def test_standard_input_and_missing_files(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ERROR.encode())))
    assert cli("diagnose", "-").out.startswith("broken: numpy-abi")
    assert cli("diagnose", tmp_path / "absent").code == cli("diagnose", tmp_path).code == 2


@pytest.mark.parametrize("before_edge", range(0, len(ERROR), 6))
def test_a_phrase_across_two_blocks_is_found(before_edge):
    text = "x" * (reader.BLOCK - before_edge - 1) + f" {ERROR} " + "y" * 100
    assert name_cause(text, Matrix.load()) == "numpy-abi"


def _mangled(chance, logs):
    pieces = [
        b"\x1b[",
        b"\xff\xfe",
        b"\\n",
        b"\r",
        b"9" * 5000,
        b"torch==",
        b"+cu",
        b"1.",
        b"GPU 0: ",
        b"sm_",
        b"\xb4\xed",
    ]
    pieces += [b"Python version: 3.", b" with CUDA capability sm_00 ", b"torch 0.0+", b"py30_cu00 ", b"numpy 01.2rc"]
    data = bytearray(b"\n".join(chance.sample(logs, 3)))
    for _ in range(chance.randrange(12)):
        start = chance.randrange(len(data) + 1)
        data[start : start + chance.randrange(20)] = chance.choice([*pieces, chance.randbytes(3), b""])
    return bytes(data).decode("latin-1").encode(chance.choice(["latin-1", "latin-1", "utf-16", "utf-32"]))


def test_fuzz_any_bytes_give_an_answer_or_a_refusal():
    chance, matrix = random.Random(7), Matrix.load()
    logs = [case["log"].encode() for case in cases(FURTHER)]
    answered = 0
    for _ in range(150):
        try:
            found = diagnose(reader.read_stream(io.BytesIO(_mangled(chance, logs)), "log"), matrix)
        except InputError as error:
            assert "is not text" in error.message
            continue
        assert found.findings
        assert len(found.line or "") < 600
        answered += 1
    assert answered > 110
