"""A folder for a stage's loose files, which appear whole and replace nothing unasked."""

import contextlib
import os
from collections.abc import Iterator

from ..errors import WordtableError
from ..locations import RECORDS
from ..settings.schema import OutputSettings
from .store import UNFINISHED_FILES, Store


@contextlib.contextmanager
def results_folder(output: OutputSettings, names: list[str]) -> Iterator[Store]:
    store = Store("output.dir", output.required_dir(), output.storage_options)
    if not output.overwrite and (there := [name for name in names if store.exists(name)]):
        raise WordtableError(f"{store.url}/{there[0]} exists. Choose another output.dir, or set output.overwrite=true.")
    trial = f"{UNFINISHED_FILES}/{store.writer}.{os.getpid()}"
    store.write(trial, b"", durable=False)  # a folder that cannot be written shows now, not after the work
    store.remove(trial)
    try:
        yield store
    finally:
        for folder in (UNFINISHED_FILES, RECORDS) if store.local else ():
            with contextlib.suppress(OSError):
                os.rmdir(store.path(folder))
