import pytest

from doubtline.connectors.kafka import stamp
from doubtline.connectors.kafka.clients import UnreachableError
from doubtline.streams.engines.cipher import PLAIN


@pytest.mark.parametrize("step", ["check_settings", "check_stamp"])
def test_a_starting_worker_waits_for_a_broker_that_goes_away_after_its_first_answer(cluster, monkeypatch, step):
    real = getattr(stamp, step)

    def fail_once(*_):
        monkeypatch.setattr(stamp, step, real)
        raise UnreachableError("connection refused")

    monkeypatch.setattr(stamp, step, fail_once)
    assert stamp.prepare(cluster, ["claims"], PLAIN)
    assert stamp.check_stamp(cluster, PLAIN)
