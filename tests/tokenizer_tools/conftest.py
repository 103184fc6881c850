import pytest

from tests.tokenizer_tools.workshop import Workshop


@pytest.fixture
def shop(tmp_path, capsys):
    return Workshop(tmp_path, capsys)
