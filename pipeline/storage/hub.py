"""The Hugging Face hub, which may be unreachable, rate-limited or changing. A name is resolved once, and then cached.

`snapshot_download` is used only to look into the cache. Online, it lists a repository without a timeout, and returns
a partial snapshot when the hub is rate-limited.
"""

import contextlib
import errno
import json
import logging
import random
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from ..errors import TemporaryError, TryLater, WordtableError, cause
from ..runtime.logs import list_some
from .cache import CacheEntry
from .store import Store

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT = 10.0  # seconds for one request
_PAUSES = (2, 5, 15, 40, 80, 160)  # seconds between tries. The hub counts requests in windows of five minutes
_TRIES_WITHOUT_ANSWER = 2
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NotOnHub(WordtableError):
    """The hub does not give a repository, and trying again would not help."""


class _TransferFailed(Exception):
    """The hub offers a file, but the file did not arrive complete."""


@dataclass(frozen=True)
class Repository:
    """One commit of a model or a data set."""

    name: str
    kind: str  # model or dataset
    commit: str
    files: Sequence[str] | None  # None if the hub could not be asked, in which case only cached files are used

    @property
    def folder(self) -> Path:
        from huggingface_hub import constants, file_download

        own = file_download.repo_folder_name(repo_id=self.name, repo_type=self.kind)
        return Path(constants.HF_HUB_CACHE).expanduser() / own / "snapshots" / self.commit


class Hub:
    """Resolves names and fetches files. Workers that give the same `notes` folder get the same commits."""

    def __init__(self, key: str, *, download: bool = True, notes: tuple[Store, str] | None = None) -> None:
        """`key` is the setting that names the repository. Without `download`, only the cache is read."""
        self.key = key
        self.download = download
        self.resolved: dict[str, str] = {}  # the commit of each name@revision that was asked for
        self._notes = notes

    def resolve(self, name: str, revision: str | None, kind: str = "model") -> Repository:
        label = f"{name}@{revision or 'main'}"
        noted: Any = self._notes and json.loads(self._find_note(kind, label).read() or "null")
        if noted and noted["files"] is not None:
            found = Repository(name, kind, **noted)
        else:
            found = self._look_up(name, noted["commit"] if noted else revision or "main", kind)
            if not noted and (noted := self.pin(kind, label, found.commit, found.files))["commit"] != found.commit:
                found = Repository(name, kind, **noted)  # another worker was first
        self.resolved[label] = found.commit
        return found

    def pin(self, kind: str, label: str, commit: str, files: Sequence[str] | None = None) -> dict[str, Any]:
        """Pin a name@revision to a commit for all workers, unless it is pinned already. Return the note that holds."""
        note = {"commit": commit, "files": files}
        return _write_once(self._find_note(kind, label), note) if self._notes else note

    def fetch(self, repository: Repository, wanted: Callable[[str], bool]) -> None:
        """Fetch those of the wanted files that the cache lacks."""
        from huggingface_hub import constants

        if not self.download or constants.HF_HUB_OFFLINE:
            return
        missing = [path for path in filter(wanted, repository.files or ()) if not (repository.folder / path).is_file()]
        if missing:
            log.info("Downloading %s from the Hugging Face Hub: %s.", repository.name, list_some(missing))
        for path in missing:
            self.ask(repository.name, _download, repository, path)

    def ask(self, name: str, request: Callable[..., Answer], *arguments: Any) -> Answer:
        """Make a request about a repository. Retry while the hub is limited or down, or a transfer fails."""
        for tries, pause in enumerate((*_PAUSES, None), 1):
            try:
                return request(*arguments)
            except Exception as error:  # the hub's client and its HTTP library each have errors of their own
                has_answered = isinstance(error, _TransferFailed) or _find_status(error) is not None
                if not is_passing(error):
                    raise explain_disk_error(f"{self.key}={name}", error) or self._explain(name, error) from None
                if pause is None or (not has_answered and tries >= _TRIES_WITHOUT_ANSWER):
                    raise explain_outage(f"{self.key}={name}", error) from None
                log.info(
                    "The Hub cannot serve %s at the moment (%s). Trying again in about %d s.", name, cause(error), pause
                )
            time.sleep(pause * random.uniform(0.75, 1.25))  # so that workers do not come back together
        raise AssertionError("the last try raises")

    def _look_up(self, name: str, revision: str, kind: str) -> Repository:
        """Ask the hub, unless the revision is a commit whose files have been listed here. Fall back on the cache."""
        from huggingface_hub import HfApi, constants

        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name):
            raise NotOnHub(f"{self.key}={name} is not a local folder or a valid name on the Hub. Check it.")
        cached = _find_cached(name, revision, kind)
        if not self.download or constants.HF_HUB_OFFLINE:
            if not cached:
                raise NotOnHub(
                    f"{self.key}={name} is not a local folder, and is not in the cache, which is the only source in "
                    "offline mode.\n"
                    "Check the name. worker.dry_run=true on a machine with a network fetches all that a job needs."
                )
            return cached
        if cached and cached.files is not None and _COMMIT.fullmatch(revision):
            return cached

        def list_files() -> Repository:
            try:
                info: Any = HfApi(constants.ENDPOINT).repo_info(
                    name, revision=revision, repo_type=kind, timeout=_TIMEOUT
                )
            except Exception as error:
                if not (cached and (is_passing(error) or _find_status(error) in (401, 403))):
                    raise
                log.info("The hub does not answer for %s (%s), so its cached copy is used.", name, cause(error))
                return cached
            found = Repository(name, kind, str(info.sha), [file.rfilename for file in info.siblings or ()])
            remember("hub/", [kind, name, found.commit], found.files)
            _write_ref(found, revision)
            return found

        return self.ask(name, list_files)

    def _explain(self, name: str, error: Exception) -> WordtableError:
        from huggingface_hub.errors import GatedRepoError

        if any(isinstance(one, GatedRepoError) for one in _list_causes(error)):
            return NotOnHub(
                f"{self.key}={name} is gated.\nRequest access on its page on the hub. Once that is granted, run "
                "`hf auth login` or set HF_TOKEN for the same account."
            )
        if isinstance(error, WordtableError):
            return error
        return NotOnHub(
            f"{self.key}={name} is not a local folder, and cannot be fetched from the Hub: {cause(error)}.\n"
            f"Check the name and {self.key.partition('.')[0]}.revision. For a private one run `hf auth login`."
        )

    def _find_note(self, kind: str, label: str) -> CacheEntry:
        assert self._notes
        store, folder = self._notes
        return CacheEntry.of(store, f"{folder}/hub-", [kind, label])


def _download(repository: Repository, path: str) -> None:
    """Download one file to the cache, and classify the failures that the hub's client reports only in words."""
    from huggingface_hub import constants, hf_hub_download

    options: Any = {"revision": repository.commit, "repo_type": repository.kind, "endpoint": constants.ENDPOINT}
    try:
        hf_hub_download(repository.name, path, tqdm_class=_Bar, **options)
    except Exception as error:
        if _find_status(error) or is_passing(error) or explain_disk_error(path, error):
            raise
        # The Xet client reports a full disk without an error number, so the free space has to show it.
        size = hf_hub_download(repository.name, path, dry_run=True, **options).file_size
        if size > shutil.disk_usage(repository.folder).free:
            raise OSError(errno.ENOSPC, f"{path} needs {size:,} bytes") from None
        raise _TransferFailed(f"the transfer of {path} failed ({cause(error)})") from None


def explain_disk_error(what: str, error: BaseException) -> TemporaryError | None:
    """Explain a failure that comes from this machine's disk. Return None if the failure has another cause."""
    from huggingface_hub import constants

    for one in _list_causes(error):
        if isinstance(one, OSError) and (one.errno in _DISK_FULL or one.filename):
            fault = "the disk or quota is full" if one.errno in _DISK_FULL else "a file or folder cannot be used"
            return TemporaryError(
                f"{what} cannot be loaded, because {fault}: {cause(one)}.\n"
                f"The cache ({constants.HF_HUB_CACHE}) must be writable and have free space. "
                "The environment variables HF_HOME and HF_HUB_CACHE move it to another folder."
            )
    return None


def is_passing(error: BaseException) -> bool:
    """Tell whether a request failed because the hub is limited, down or out of reach, or a transfer broke off."""
    status = _find_status(error)
    if status is not None:
        return status in (408, 429) or status >= 500
    classes = {base.__name__ for one in _list_causes(error) for base in type(one).__mro__}
    return "TransportError" in classes or isinstance(error, _TransferFailed)


def explain_outage(what: str, error: BaseException) -> TryLater:
    return TryLater(
        f"The Hub cannot serve {what} at the moment: {cause(error)}.\n"
        "Run the same command again later. HF_TOKEN raises the Hub's rate limits, and worker.dry_run=true on a machine "
        "with a network fetches all that a job needs."
    )


def split_url(url: str) -> tuple[str, str, str]:
    """Take the data set's name, the revision and the file's path from `hf://datasets/NAME@REVISION/PATH`."""
    name, _, rest = url.removeprefix("hf://").removeprefix("datasets/").partition("@")
    revision, _, path = rest.partition("/")
    return name, revision, path


def find_cached_copy(url: str) -> str | None:
    """Find the cache's copy of a data set's file, if its URL names a commit."""
    name, commit, path = split_url(url)
    copy = Repository(name, "dataset", commit, None).folder / path
    return str(copy) if _COMMIT.fullmatch(commit) and copy.is_file() else None


def open_assets() -> Store:
    """Open the folder in which wordtable keeps its findings between runs."""
    from huggingface_hub import constants

    return Store("HF_HOME", str(Path(constants.HF_ASSETS_CACHE).absolute() / "wordtable"))


def recall(prefix: str, key: Any) -> Any:
    """Read a result that `remember` has kept between runs. Return None if there is none, or it cannot be read."""
    with contextlib.suppress(WordtableError):
        return json.loads(CacheEntry.of(open_assets(), prefix, key).read() or "null")
    return None


def remember(prefix: str, key: Any, result: Any) -> Any:
    """Keep a result between runs, and return the one that holds. A folder that cannot be written costs only time."""
    with contextlib.suppress(WordtableError):
        return _write_once(CacheEntry.of(open_assets(), prefix, key), result)
    return result


def _write_once(entry: CacheEntry, result: Any) -> Any:
    """Store a result unless another process was first, and return the stored one."""
    entry.write(result)
    return json.loads(entry.read() or "null") or result


def _list_causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_list_causes(error.__cause__)] if error else []


def _find_status(error: BaseException) -> int | None:
    statuses = (getattr(getattr(one, "response", None), "status_code", None) for one in _list_causes(error))
    return next(filter(None, statuses), None)


def _find_cached(name: str, revision: str, kind: str) -> Repository | None:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(name, repo_type=kind, revision=revision, allow_patterns=[], local_files_only=True)
    except (OSError, ValueError):  # it is not cached, or the name is not valid
        return None
    commit = Path(folder).name
    return Repository(name, kind, commit, recall("hub/", [kind, name, commit])) if _COMMIT.fullmatch(commit) else None


def _write_ref(repository: Repository, revision: str) -> None:
    """Record a branch's commit for offline runs. The hub's client does not, since files are fetched by their commit."""
    reference = repository.folder.parents[1] / "refs" / revision
    with contextlib.suppress(OSError):
        if revision != repository.commit and not (reference.is_file() and reference.read_text() == repository.commit):
            reference.parent.mkdir(parents=True, exist_ok=True)
            reference.write_text(repository.commit)


class _Bar(tqdm):
    """Shows only on a terminal, and only when something is really being fetched."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        super().__init__(*arguments, **options | {"disable": None, "delay": 1, "leave": False})
