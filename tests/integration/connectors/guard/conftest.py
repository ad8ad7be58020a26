import pytest

from doubtline.connectors.guard import enforce


@pytest.fixture(autouse=True)
def unpublished(isolated, monkeypatch):
    """With no broker named, a guard looks for none."""
    monkeypatch.delenv("DOUBTLINE_KAFKA")


@pytest.fixture
def impatient(monkeypatch):
    """For a test whose upstream stalls until the guard gives up on it."""
    monkeypatch.setattr(enforce, "_PAUSE", 0.05)
    monkeypatch.setattr(enforce, "_STALL", 0.1)
