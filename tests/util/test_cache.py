import os
from itertools import count

import pytest

from envpin.util.cache import cached, cached_from_files


@pytest.fixture
def make(monkeypatch, tmp_path):
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "cache"))
    calls = count(1)
    return lambda: next(calls)


def entries(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_value_is_kept_by_key_until_it_is_too_old(make, tmp_path):
    assert [cached("area", key, make) for key in ("a", "b", "a")] == [1, 2, 1]
    for path in entries(tmp_path):
        os.utime(path, (0, 0))
    assert (cached("area", "a", make), cached("area", "a", make, max_age=3600)) == (1, 3)
    assert [cached("area", "c", make, keep=lambda number: number > 4) for _ in range(3)] == [4, 5, 5]


def test_a_changed_file_or_a_damaged_entry_is_made_again(make, tmp_path):
    source = tmp_path / "source"
    source.write_text("a")
    assert [cached_from_files([source], "key", make) for _ in range(2)] == [1, 1]
    source.write_text("b")
    assert (cached_from_files([source], "key", make), cached("area", "a", make)) == (2, 3)
    for path in entries(tmp_path):
        path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    assert (cached_from_files([source], "key", make), cached("area", "a", make)) == (4, 5)


def test_a_cache_that_cannot_be_written_only_costs_time(make, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    assert [cached("area", "a", make) for _ in range(2)] == [1, 2]
