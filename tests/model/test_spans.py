import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envpin.model import PartialVersion
from envpin.model.spans import in_range

NUMBERS = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))


@pytest.mark.parametrize(
    ("value", "span", "expected"),
    [
        ("12.4.131", "<=12.4", True),
        ("12", ">=12.0", True),
        ("12", ">=12.2", None),
        ("11", ">=12.2", False),
        ("12", "==12.2", None),
    ],
)
def test_partial_versions(value, span, expected):
    assert in_range(PartialVersion.parse(value), span) is expected


@settings(derandomize=True, deadline=None, database=None)
@given(NUMBERS, st.sampled_from([">=", "<=", "==", "!=", ">", "<"]), NUMBERS, st.integers(0, 4))
def test_more_precision_never_reverses_an_answer(value, sign, bound, more):
    partial = in_range(PartialVersion.parse(value), sign + bound)
    assert partial is None or partial == in_range(PartialVersion.parse(f"{value}.{more}"), sign + bound)
