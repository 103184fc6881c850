import pytest


@pytest.fixture(autouse=True)
def probe_anew(forget_models):
    """The probe is what these tests are about, so none of them may use another's result."""
