import subprocess
import threading

import pytest

from doubtline.ops.services.supervisor import Supervisor
from doubtline.schemas.errors import DoubtlineError


class Timeline(threading.Event):
    """A clock that a service's runs move, and a stop that notes each wait instead of waiting."""

    def __init__(self, runs):
        super().__init__()
        self.runs, self.now, self.waits = list(runs), 0.0, []

    def start(self):
        seconds, status = self.runs.pop(0)
        self.now += seconds
        if not self.runs:
            self.set()
        return subprocess.Popen(["sh", "-c", f"echo hello; exit {status}"], stdout=subprocess.PIPE, text=True)

    def wait(self, timeout=None):
        self.waits.append(timeout)
        return self.is_set()


def delays(*runs):
    timeline = Timeline([*runs, (0, 0)])
    Supervisor({"feed": timeline.start}, lambda: timeline.now).keep_running("feed", timeline)
    return timeline.waits[1::2]


def test_restarts_slow_down_until_the_service_has_run_steadily(capsys):
    assert delays((1, 1), (1, 1), (1, 1), (3600, 1), (1, 1)) == pytest.approx([1, 2, 4, 1, 2], rel=0.25)
    assert capsys.readouterr().err.count("feed   | hello\nup     | The feed stopped with status 1") == 5


def test_bad_settings_stop_everything_at_the_start_but_not_later():
    with pytest.raises(DoubtlineError, match="the feed could not start"):
        delays((1, 2))
    assert len(delays((3600, 2))) == 1
