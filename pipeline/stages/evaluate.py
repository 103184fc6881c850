"""Scores every layer and pooling of a model, or a stored table, on the user's rated data."""

import json
import os
from importlib import import_module
from importlib.util import find_spec

from ..errors import WordtableError
from ..runtime.logs import say
from ..settings.schema import Settings
from ..settings.secrets import redact
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.reader import open_input


def run(settings: Settings) -> None:
    name = settings.evaluate.task
    path = settings.evaluate.path
    if not name or not path:
        raise WordtableError(
            "stage=evaluate needs evaluate.task (similarity, alignment or probe) and evaluate.path, which is the file "
            "of gold data."
        )
    if not all(map(find_spec, ("scipy", "sklearn", "matplotlib"))):
        raise WordtableError('stage=evaluate needs SciPy, scikit-learn and Matplotlib: pip install ".[evaluate]".')
    if settings.table.path:
        _score_table(settings, path)
        return
    from ..evaluation import report
    from ..evaluation.all_layers import AllLayersEmbedder

    task = import_module(f"..evaluation.{name}", __package__)
    score = task.prepare_task(settings, path)
    folder = OutputFolder(settings.output, RESULTS, ["scores.json", "scores.png"])
    embedder = AllLayersEmbedder(settings, [task.READOUT] if name == "alignment" else [])
    scores = score(embedder)
    say(report.format_text(scores))
    title = f"{embedder.model_name} on {os.path.basename(redact(path).rstrip('/'))}"
    record = json.dumps(report.make_record(scores, embedder.model_name), indent=1).encode()
    folder.write([("scores.png", lambda file: report.draw_plot(scores, title, file)), ("scores.json", record)])
    say(f"Plot and scores: {folder.url}/scores.png, {folder.url}/scores.json")


def _score_table(settings: Settings, path: str) -> None:
    from ..evaluation.similarity import MEASURE, score_table

    folder = OutputFolder(settings.output, RESULTS, ["scores.json"]) if settings.output.dir else None
    score, basis = score_table(open_input(settings.table), path)
    say(f"{MEASURE} (higher is better): {basis}", f"{score:.4f}")
    if folder:
        record = {"measure": MEASURE, "lower_is_better": False, "basis": basis, "scores": [{"score": round(score, 6)}]}
        folder.write([("scores.json", json.dumps(record, indent=1).encode())])
