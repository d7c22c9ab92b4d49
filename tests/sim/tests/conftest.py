import pytest
from triton_launcher import cuda, make_context


@pytest.fixture(autouse=True)
def _context():
    make_context()
    yield
    # A real driver has no such function.
    if hasattr(cuda, "convolt_sim_clear_fault"):
        cuda.convolt_sim_clear_fault()
