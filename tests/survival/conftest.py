import pytest

from distrl.runtime import checkpointing


@pytest.fixture
def no_early_checkpoints(monkeypatch):
    """Keep the number of checkpoints of an in-process run independent of the machine's speed."""
    monkeypatch.setattr(checkpointing, "FIRST_CHECKPOINT_SECONDS", float("inf"))
