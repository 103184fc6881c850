"""`corpus.dataset`: whatever `datasets.load_dataset` takes, streamed."""

import os
import uuid
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..errors import WordtableError, cause
from ..locations import locate, stamp
from ..settings.schema import CorpusSettings
from . import arrow
from .columns import Columns
from .documents import BadRecord, Document


def dataset_stamp(settings: CorpusSettings) -> str:
    """The stamps of the data set's files. A hub file's URL names its commit."""
    builder, split = _builder(settings)
    files = [str(file) for file in (builder.config.data_files or {}).get(split, [])]
    stamps = [stamp(*locate("corpus.dataset", file)) if not file.startswith("hf://") else file for file in files]
    return "\n".join(stamps) or str(uuid.uuid4())


def read_dataset(name: str, columns: Columns, skip: int) -> Iterator[Document | BadRecord]:
    builder, split = _builder(columns.settings)
    if builder.name == "csv":
        builder = _as_text(builder, split, columns.settings)
    tables = iter(builder.as_streaming_dataset(split).with_format("arrow").iter(batch_size=256))
    if (first := next(tables, None)) is not None:
        names = arrow.declared(first.schema, name, columns)
        yield from arrow.documents(chain([first], tables), names, columns, 0, skip)


def _builder(settings: CorpusSettings, **options: Any) -> tuple[Any, str]:
    import datasets

    assert settings.dataset
    if any(os.path.exists(os.path.join(settings.dataset, name)) for name in ("state.json", "dataset_dict.json")):
        raise WordtableError(f"{settings.dataset} was written by save_to_disk. Give it as corpus.path instead.")
    datasets.disable_progress_bars()
    try:
        builder = datasets.load_dataset_builder(
            settings.dataset,
            settings.subset,
            data_files=settings.data_files and list(settings.data_files),
            storage_options=settings.storage_options,
            **options,
        )
    except Exception as error:
        raise WordtableError(
            f"corpus.dataset={settings.dataset} cannot be opened: {cause(error)}.\n"
            "Check the name, corpus.subset and the network; `hf auth login` opens a private data set."
        ) from None
    splits = [str(split) for split in builder.config.data_files or ["train"]]
    split = settings.split or (splits[0] if len(splits) == 1 else "train")
    if split not in splits:
        raise WordtableError(
            f"{settings.dataset} has no split {split}. Set corpus.split to one of {', '.join(splits)}."
        )
    return builder, split


def _as_text(builder: Any, split: str, settings: CorpusSettings) -> Any:
    """datasets reads CSV through pandas, which would turn NA into nothing and 007 into 7."""
    options: dict[str, Any] = {"sep": settings.delimiter} if settings.delimiter else {}
    options |= {"encoding": settings.encoding} if settings.encoding != "utf-8" else {}
    features = builder.info.features  # what the data set's card declares holds, except for text
    if features:
        texts = [name for name, feature in features.items() if getattr(feature, "dtype", None) == "string"]
    else:
        texts = list(next(iter(_builder(settings, **options)[0].as_streaming_dataset(split)), {}))
    return _builder(settings, converters=dict.fromkeys(texts, str), **options)[0]
