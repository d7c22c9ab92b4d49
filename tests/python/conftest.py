import numpy as np
import pytest
from gpu import DIGITS

import convolt


@pytest.fixture
def digits():
    """Loads the digit network with the options given."""
    return lambda **options: convolt.load(DIGITS / "net.txt", DIGITS / "weights.safetensors", **options)


@pytest.fixture
def drawn():
    return np.load(DIGITS / "drawn.npy").astype(np.float32)


@pytest.fixture
def logits():
    """PyTorch's, for the drawn digits."""
    return np.load(DIGITS / "drawn_logits.npy")
