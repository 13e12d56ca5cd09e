import threading

from envpin.util import log


def test_only_a_slow_step_is_announced(monkeypatch):
    said, heard = [], threading.Event()
    with log.slow_step(said.append, "quick"):
        pass
    monkeypatch.setattr(log, "SLOW_SECONDS", 0)
    with log.slow_step(lambda text: (said.append(text), heard.set()), "slow"):
        heard.wait(60)
    assert said == ["slow"]
