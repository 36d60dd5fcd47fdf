import pytest
import torch

from tuner.execution import session


@pytest.fixture(autouse=True)
def one_thread_and_fresh_warnings(monkeypatch):
    monkeypatch.setattr(session, "_warned_of", set())
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a trial; more would spin on cores that other tests need
    yield
    torch.set_num_threads(threads)
