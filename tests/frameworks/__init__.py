"""Real frameworks on wrapped clients. They need the `frameworks` extra."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.common")
