import pytest

import kiteray


@pytest.fixture(scope="package")
def engine():
    """One embedded Ray for these tests; each still has an empty cache."""
    with kiteray.session() as session:
        yield session
