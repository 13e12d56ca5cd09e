import pytest

from harvest.conftest import harvest, index, overlay, serve  # noqa: F401


@pytest.fixture
def explain(cli, tmp_path):
    """The JSON of `diagnose` for a text, with all that its findings say under `said`."""

    def run(text, *flags):
        (tmp_path / "log").write_text(text, encoding="utf-8")
        result = cli("diagnose", tmp_path / "log", "--json", *flags)
        assert result.code == 0, result.err
        result.json["said"] = " ".join(f"{it['message']} {it['fix']}" for it in result.json["findings"])
        return result.json

    return run
