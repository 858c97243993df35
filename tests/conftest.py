import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """As in a run. Test processes that each took every core would slow each other many times over."""
    import torch

    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
