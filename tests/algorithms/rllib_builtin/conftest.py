import pytest

from combatrl.policies.threads import limit_torch_threads


@pytest.fixture(autouse=True)
def _use_one_torch_thread():
    """As in a trial. On a busy machine, a second thread makes small updates much slower."""
    with limit_torch_threads():
        yield
