import pytest

from envpin.harvest.checks import import_checks
from envpin.util.errors import CorruptError

MODULES = {"mmcv": "mmcv mmcv-full", "numpy": "numpy", "torch": "torch"}
CASES = {
    "assert with constants": (
        "low = '2.0.0rc4'\nhigh = '2.2.0'\nassert mmcv_version >= parse(low) and mmcv_version < parse(high), 'no'",
        ["mmcv>=2.0.0rc4,<2.2.0", "mmcv-full>=2.0.0rc4,<2.2.0"],
    ),
    "chain through two names": (
        "LOW = '1.3'\nlow = parse(LOW)\nassert low <= parse(torch.__version__) <= parse('1.8')",
        ["torch>=1.3,<=1.8"],
    ),
    "tuples cover a whole minor": (
        "def ensure():\n if numpy_version < (1, 22):\n  raise E\n elif numpy_version > (2, 0):\n  m = 1\n  raise E",
        ["numpy>=1.22,<2.1"],
    ),
    "a flag": ("if wanted:\n    ready = parse(_torch_version) >= parse('2.1.0')", ["torch>=2.1.0"]),
    "a function's value": (
        "def ensure():\n try:\n  return here and parse(torch_version) >= parse('2.6')\n except E:\n  return False",
        ["torch>=2.6"],
    ),
    "another flag": ("has_feature = parse(torch_version) >= parse('2.4')", []),
    "another function": ("def load():\n if torch_version < '2.6':\n  raise E", []),
    "a warning": ("if numpy_version < (1, 22):\n warn()", []),
    "one of two reasons": ("if windows and numpy_version < (1, 22):\n raise E", []),
    "an unknown module": ("assert other_version >= '1.0'", []),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_bounds(source, expected):
    assert import_checks(source, MODULES, ["ensure", "ready"]) == expected


def test_source_that_does_not_parse_is_not_taken_for_no_bounds():
    with pytest.raises(CorruptError):
        import_checks("assert (", MODULES, [])
