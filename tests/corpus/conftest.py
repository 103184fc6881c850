from itertools import count

import pytest

from tests.running import stage
from wordtable import open_table


@pytest.fixture
def extract(tiny, tmp_path_factory):
    """Runs the stage with the tiny model, by default without a forward pass, and gives the table's rows."""
    folder, numbers = tmp_path_factory.mktemp("tables"), count()

    def run(*overrides, static=True):
        run.folder = folder / str(next(numbers))
        model = [f"model.name={tiny}", f"model.static={static}", "model.precision=fp32"]
        assert stage(*model, f"output.dir={run.folder}", *overrides) == 0
        return open_table(run.folder).rows()

    return run
