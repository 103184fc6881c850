"""Paths and URLs as fsspec file systems, and cheap checks that a file is unchanged."""

import os
import re
import time
import uuid
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ..errors import WordtableError, cause
from ..settings.secrets import USER_IN_URL

RECORDS = ".wordtable"  # the folder in a table that holds the plan, the logs and unfinished files


def locate(key: str, url: str, options: dict[str, Any] | None = None) -> tuple[AbstractFileSystem, str]:
    """Return the file system of a path or URL, and the path in it. `key` names the setting in an error."""
    if "://" not in url:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(url))
    options = dict(options or {})
    if re.match("s3a?://", url):
        options["use_listings_cache"] = False  # other workers write to the same place
        options.setdefault("fixed_upload_size", True)  # Cloudflare R2 takes no parts of unequal size
        if user := USER_IN_URL.search(url):
            options |= {"key": unquote(user["user"]), "secret": unquote(user["password"] or "")}
            url = USER_IN_URL.sub("", url, count=1)
    try:
        return url_to_fs(url, **options)
    except Exception as error:  # a file system may raise anything as it is imported or connects
        lacks_s3fs = isinstance(error.__cause__, ImportError) and error.__cause__.name == "s3fs"
        extra = '\nInstall the S3 extra: pip install ".[s3]" in the clone.' if lacks_s3fs else ""
        raise WordtableError(f"{key}={url} cannot be opened: {cause(error)}.{extra}") from None


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def stamp(fs: AbstractFileSystem, path: str, info: dict[str, Any] | None = None) -> str:
    """Return a string that changes whenever the content may have changed, without reading the file.

    It includes the change time because, unlike the modification time, no program can set that back.
    """
    if is_local(fs):
        status = os.stat(path)
        # A second edit within one tick of the file system's clock would leave the stamp as it is: let the tick pass.
        tick = 2.0 if status.st_ctime_ns % 10**9 == 0 else 0.02
        time.sleep(min(tick, max(0.0, status.st_ctime + tick - time.time())))
        return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    info = info or fs.info(path)
    tags = [info[name] for name in ("ETag", "etag", "md5Hash", "blob_id") if info.get(name)]
    return f"{path} {tags or uuid.uuid4()}"
