"""Reading `corpus.dataset`, which is anything that `datasets.load_dataset` accepts."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

import fsspec

from ...errors import WordtableError, cause
from ...settings.formats import FORMATS
from ...settings.schema import CorpusSettings
from ...settings.splits import ALL, TRAIN
from ...storage.hub import explain_disk_error, explain_outage, is_passing
from ...storage.locations import locate, stamp
from ..columns.wanted import Columns
from ..documents import Records, suggest
from ..library_errors import library_call
from ..sources import Reading, Source, detect_format
from . import arrow
from .input_file import InputFile

# Builder options that do not affect parsing. If any other option is set, `datasets` has to read the files.
_HARMLESS_OPTIONS = {"features", "chunksize", "block_size", "use_threads"}


@dataclass(frozen=True)
class SplitListing:
    """The files of one split, as `datasets` resolves them."""

    name: str
    urls: list[str]
    is_plain: bool  # our own readers can read these files, without `datasets`
    is_parquet: bool
    features: str | None  # the column types that the data set's card declares, as JSON


def list_splits(settings: CorpusSettings) -> list[SplitListing]:
    builder = _load_builder(settings)
    features = builder.info.features and builder.info.features.arrow_schema.metadata[b"huggingface"].decode()
    found = []
    for split in _choose_splits(builder, settings):
        urls = list(map(str, (builder.config.data_files or {}).get(split, [])))
        formats = {detect_format(url, settings.format) for url in urls}
        is_plain = bool(urls) and _are_plain(formats, builder)
        found.append(SplitListing(split, urls, is_plain, builder.name == "parquet", features or None))
    return found


def make_sources(split: SplitListing, settings: CorpusSettings, streams_parquet: bool) -> list[Source]:
    """Return a source for each file of a split, or a single source if `datasets` has to stream the split.

    We read plain text, CSV and JSON ourselves, as for `corpus.path`. The readers in `datasets` guess types, so that a
    date in a JSON string becomes a timestamp, and they do not notice a truncated zstd file.
    """
    assert settings.dataset
    files = []
    for url in split.urls:
        if url.startswith("hf://"):  # the URL includes the commit, and letting fsspec parse it would send a request
            fs = fsspec.filesystem("hf", **settings.storage_options or {})
            path, file_stamp = url.removeprefix("hf://"), url
        else:
            fs, path = locate("corpus.dataset", url, settings.storage_options)
            file_stamp = stamp(fs, path)
        reading = Reading(detect_format(path, settings.format))
        files.append(Source(path, reading, file_stamp, fs, declared_split=split.name, features=split.features))
    if split.is_plain and not (split.is_parquet and streams_parquet):
        return files
    joint_stamp = "\n".join(file.stamp for file in files) or str(uuid.uuid4())
    name = settings.dataset.rstrip("/") + (f"/{split.name}" if settings.split == ALL else "")
    return [Source(name, Reading("dataset"), joint_stamp, declared_split=split.name, revision=settings.revision)]


def _are_plain(formats: set[str], builder: Any) -> bool:
    """Tell whether our own readers would parse these files as the data set's builder specifies."""
    import datasets

    plain = {name for name, declared in FORMATS.items() if declared.is_text} | {"parquet"}
    if builder.name not in ("csv", "json", "text", "parquet") or not formats <= plain:
        return False
    options = {field.name for field in fields(builder.config)} - {f.name for f in fields(datasets.BuilderConfig)}
    default = type(builder.config)()
    changed = {name for name in options if getattr(builder.config, name) != getattr(default, name)}
    if formats == {"tsv"} and "sep" in changed and builder.config.sep == "\t":
        changed.remove("sep")
    return changed <= _HARMLESS_OPTIONS


def read_dataset(file: InputFile, columns: Columns) -> Iterator[Records]:
    settings = replace(columns.settings, revision=file.source.revision)
    builder = _load_builder(settings)
    split = file.source.declared_split
    if builder.name == "csv":
        builder = _keep_cells_as_text(builder, split, settings)
    with library_call():
        tables = iter(builder.as_streaming_dataset(split).with_format("arrow").iter(batch_size=256))
        first = next(tables, None)
    if first is not None:
        declared = builder.info.features.arrow_schema.metadata if builder.info.features else None
        found = arrow.match_schema(
            first.schema.with_metadata(declared or first.schema.metadata or {}), file.name, columns
        )
        yield from arrow.read_batches(chain([first], tables), found, columns, 0, file.start.line)


def _load_builder(settings: CorpusSettings, **options: Any) -> Any:
    import datasets

    assert settings.dataset
    if any(os.path.exists(os.path.join(settings.dataset, name)) for name in ("state.json", "dataset_dict.json")):
        as_path = suggest("To read it", dataset=None, path=settings.dataset)
        raise WordtableError(f"{settings.dataset} was written by save_to_disk.", suggestions=[as_path])
    datasets.disable_progress_bars()
    try:
        return datasets.load_dataset_builder(
            settings.dataset,
            settings.subset,
            data_files=settings.data_files and list(settings.data_files),
            revision=settings.revision,
            storage_options=settings.storage_options,
            **options,
        )
    except Exception as error:  # datasets passes on whatever the hub's client or a file system raises
        if is_passing(error):
            raise explain_outage(f"corpus.dataset={settings.dataset}", error) from error
        if problem := explain_disk_error(f"corpus.dataset={settings.dataset}", error):
            raise problem from None
        raise WordtableError(
            f"corpus.dataset={settings.dataset} cannot be opened: {cause(error)}.\n"
            "Check the name, corpus.subset and the network; `hf auth login` opens a private data set."
        ) from None


def _choose_splits(builder: Any, settings: CorpusSettings) -> list[str]:
    splits = [str(split) for split in builder.config.data_files or [TRAIN]]
    if settings.split == ALL:
        return splits
    split = settings.split or (splits[0] if len(splits) == 1 else TRAIN)
    if split not in splits:
        raise explain_splits(f"{settings.dataset} has no split {split}", splits)
    return [split]


def explain_splits(problem: str, splits: list[str]) -> WordtableError:
    """Build the error for a corpus.split that does not choose one of a corpus's splits."""
    return WordtableError(
        f"{problem}.\ncorpus.split takes one of {', '.join(splits)}.",
        suggestions=[suggest("To read every split", split=ALL)],
    )


def _keep_cells_as_text(builder: Any, split: str, settings: CorpusSettings) -> Any:
    """Make a CSV builder keep cells as text. pandas would turn NA into nothing and 007 into 7."""
    options: dict[str, Any] = {}
    if settings.delimiter:
        options["sep"] = settings.delimiter
    if settings.encoding != "utf-8":
        options["encoding"] = settings.encoding
    features = builder.info.features  # columns that the card declares with another type keep that type
    if features:
        texts = [name for name, feature in features.items() if getattr(feature, "dtype", None) == "string"]
    else:
        untyped = _load_builder(settings, **options)
        with library_call():
            texts = list(next(iter(untyped.as_streaming_dataset(split)), {}))
    options |= {"keep_default_na": False, "na_values": {name: [""] for name in features or () if name not in texts}}
    return _load_builder(settings, converters=dict.fromkeys(texts, str), **options)
