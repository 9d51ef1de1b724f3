import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest

LIBRARIES = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
