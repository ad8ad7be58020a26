import threading
import time
from types import SimpleNamespace

import pytest

from doubtline.connectors.guard.budget import SharedVerifier, Workers
from doubtline.schemas.errors import DoubtlineError


def verifier(multilingual=None):
    return SimpleNamespace(identity="scripted", is_trained=True, multilingual=multilingual)


def within(seconds, work):
    results = []
    Workers(0.01).submit(lambda: results.append(work()), time.monotonic() + seconds).result()
    return results[0]


def test_a_check_does_without_a_multilingual_model_that_is_still_loading_and_a_later_one_has_it():
    has_loaded = threading.Event()
    shared = SharedVerifier(verifier(lambda: has_loaded.wait(60) and verifier()))
    with pytest.raises(DoubtlineError, match="still loading"):
        within(1, shared.multilingual)
    has_loaded.set()
    assert isinstance(within(60, shared.multilingual), SharedVerifier)


def test_a_failed_load_is_tried_again():
    outcomes = [PermissionError("unreadable"), verifier()]

    def load():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    shared = SharedVerifier(verifier(load))
    with pytest.raises(PermissionError):
        within(60, shared.multilingual)
    assert isinstance(within(60, shared.multilingual), SharedVerifier)
