"""The driver's settings and environment as sent to Ray nodes, and the check that a node sees the same files."""

import os
import socket
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ....errors import WordtableError
from ....settings.schema import Settings
from ....storage.locations import locate
from ....storage.store import Store
from ...protocol.heartbeats import WORKERS

# A node gets the driver's values for a group of variables only if none of the group is set there. They are sent as
# arguments, because Ray's dashboard would display a `runtime_env`.
_VARIABLES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ("AWS_ENDPOINT_URL",),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
    ("HF_ENDPOINT",),
    ("HF_HUB_OFFLINE",),
    ("HF_TOKEN",),
)


@dataclass(frozen=True)
class WorkerEnvironment:
    settings: Settings = field(repr=False)
    driver: str  # the driver's worker name
    release: str
    folder: str  # the driver's working directory
    # The input paths and URLs that the driver can see, with their keys.
    visible: list[tuple[str, str]] = field(repr=False)
    variables: dict[str, str] = field(repr=False)

    @staticmethod
    def of(settings: Settings, driver: str) -> "WorkerEnvironment":
        named = [("corpus.path", url) for url in settings.corpus.paths]
        named += [("corpus.dataset", settings.corpus.dataset or ""), ("table.path", settings.table.path or "")]
        visible = [
            (key, url) for key, url in [*named, ("model.name", settings.model.name)] if _sees(settings, key, url)
        ]
        variables = {name: os.environ[name] for group in _VARIABLES for name in group if name in os.environ}
        return WorkerEnvironment(settings, driver, describe_release(), os.getcwd(), visible, variables)

    def set_variables(self) -> None:
        """Set the driver's variables in this process. huggingface_hub reads them only once, when it is imported."""
        for group in _VARIABLES:
            if os.environ.keys().isdisjoint(group):
                os.environ.update({name: self.variables[name] for name in group if name in self.variables})

    def enter(self) -> Store:
        """Apply the driver's environment and open output.dir. Refuse a node with other code or missing files."""
        node = f"The Ray node {socket.gethostname()}"
        if describe_release() != self.release:
            raise WordtableError(
                f"{node} has wordtable {describe_release()}, and the driver {self.release}.\n"
                "Install the same version on every node."
            )
        self.set_variables()
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        output = self.settings.output
        store = Store("output.dir", output.required_dir(), output.storage_options, self.driver)
        unseen = [(key, url) for key, url in self.visible if not _sees(self.settings, key, url)]
        if not store.exists(f"{WORKERS}/{self.driver}"):  # the node may have a local folder with the same path
            unseen.append(("output.dir", store.url))
        if unseen:
            raise WordtableError(
                f"{node} cannot see {' or '.join(f'{key}={url}' for key, url in unseen)}.\n"
                "Use storage that every node has under the same name, such as s3:// or a shared mount."
            )
        return store


def describe_release() -> str:
    """Return the package's version with a hash of its source, which may have been edited in a clone."""
    package = Path(__file__).parents[3]
    files = [path for path in sorted(package.rglob("*.py")) if path.parent != package / "conf"]
    return f"{version('wordtable')} ({xxh3_64_hexdigest(b''.join(path.read_bytes() for path in files))[:8]})"


def _sees(settings: Settings, key: str, url: str) -> bool:
    if not url:
        return False
    options = {"corpus": settings.corpus.storage_options, "table": settings.table.storage_options}
    fs, path = locate(key, url, options.get(key.partition(".")[0]))
    try:
        return bool(fs.exists(path) or fs.glob(path))
    except Exception:  # a file system without its credentials may raise anything
        return False
