import pytest

from tests.vocabulary.workshop import Workshop


@pytest.fixture
def shop(tmp_path, capsys):
    return Workshop(tmp_path, capsys)
