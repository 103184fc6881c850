"""Scores every layer and pooling of a model on the user's rated data."""

import io
import os
from importlib import import_module
from importlib.util import find_spec

from ..errors import WordtableError
from ..settings.schema import Settings
from ..table.results import results_folder


def run(settings: Settings) -> None:
    name, path = settings.evaluate.task, settings.evaluate.path
    if not name or not path:
        raise WordtableError(
            "stage=evaluate needs evaluate.task (similarity, alignment or probe) and evaluate.path, the rated data."
        )
    if not all(map(find_spec, ("scipy", "sklearn", "matplotlib"))):
        raise WordtableError('stage=evaluate needs SciPy, scikit-learn and Matplotlib: pip install ".[evaluate]".')
    from ..evaluation import report
    from ..evaluation.grid import Grid

    score = import_module(f"..evaluation.{name}", __package__).task(settings, path)  # reads and checks the data
    with results_folder(settings.output, ["scores.json", "scores.png"]) as store:
        scores = score(Grid(settings))
        print(report.as_text(scores))
        plot = io.BytesIO()
        report.draw(scores, f"{settings.model.name} on {os.path.basename(path).partition('?')[0]}", plot)
        store.write("scores.png", plot.getvalue())
        store.write_json("scores.json", report.as_json(scores, settings.model.name))
    print(f"Plot and scores: {store.url}/scores.png, {store.url}/scores.json")
