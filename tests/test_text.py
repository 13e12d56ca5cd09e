"""Bytes to text, for files and for logs."""

import io
import subprocess
import sys

import pytest

from envpin.diagnose.reader import read_stream
from envpin.project.read import read_project
from envpin.util.files import read_text, to_text, write_atomic

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    import torch\n'
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
MESSAGES = {
    "cp1251": "ImportError: DLL load failed while importing _C: Не найдена указанная процедура.\n",  # noqa: RUF001
    "cp866": '"nvcc" не является внутренней или внешней командой\n',
    "cp932": "OSError: [WinError 126] 指定されたモジュールが見つかりません。\n",
    "gb18030": "ImportError: DLL load failed while importing _C: 找不到指定的程序。\n",
    "cp1252": "OSError: [WinError 126] Le module spécifié est introuvable.\n",
    "utf-8": "100%|██████████| 5/5 [00:01<00:00]\n",
}


def log_text(data):
    return "".join(read_stream(io.BytesIO(data), "the log"))


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["", "a", "#\n", "jax\n", "torch\n# 🚀🚀\n", "torch\n\u200btimm\n", "numpy # — é\n"])
def test_a_tiny_file_reads_in_every_form_of_unicode(text, encoding):
    assert to_text(text.encode(encoding)) == text


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("comment", [b"\xe9", b"\x81", b"\xff", "注释".encode("gbk"), "주석".encode("cp949")])
def test_legacy_bytes_in_a_comment_leave_the_rest_alone(start, comment):
    lines = to_text(start + b"jax\r\n# " + comment + b"\r\ntorch").split("\n")
    assert (lines[0], lines[2]) == ("jax", "torch")


@pytest.mark.parametrize(("encoding", "name"), [("latin-1", "café"), ("koi8-r", "ядра"), ("gbk", "模型")])
def test_a_coding_line_names_the_encoding_of_a_path(tmp_path, encoding, name):
    (tmp_path / "requirements.txt").write_bytes(f"# -*- coding: {encoding} -*-\n./{name}\n".encode(encoding))
    assert [link.location for link in read_project(tmp_path).links] == [str(tmp_path / name)]


@pytest.mark.parametrize("encoding", MESSAGES)
@pytest.mark.parametrize("frames", [0, 100, 2000])
def test_one_translated_line_in_a_log_is_read(encoding, frames):
    text = TRACEBACK * frames + MESSAGES[encoding] + TRACEBACK
    assert log_text(text.encode(encoding)) == text


def test_a_log_that_was_cut_inside_a_character_is_read():
    text = f"é\n{MESSAGES['gb18030']}é"
    assert MESSAGES["gb18030"] in log_text(text.encode()[1:-1])
    assert MESSAGES["gb18030"] in log_text(text.encode("utf-16")[:-1])


@pytest.mark.parametrize("data", [b"caf\xe9/\r\n# \xcf\xf0\xe8\r\n", "données\n".encode()])
def test_a_file_read_verbatim_is_written_back_unchanged(tmp_path, data):
    (tmp_path / "old").write_bytes(data)
    write_atomic(tmp_path / "new", read_text(tmp_path / "old", verbatim=True))
    assert (tmp_path / "new").read_bytes() == data


def test_resolve_with_a_warm_cache_does_not_load_the_detector():
    command = [sys.executable, "-X", "importtime", "-m", "envpin", "resolve", "--gpu", "a100"]
    _, warm = (subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(2))
    assert "envpin.util.files" in warm and "charset_normalizer" not in warm
