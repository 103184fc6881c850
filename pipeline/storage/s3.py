"""Conditional writes and removals on S3. An upload in parts is the staged action that another worker can call off.

s3fs gives many of the server's error codes the same errno, so failures are told apart by the code itself.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from .locations import RECORDS

_COPY_PART = 1 << 30  # the size of each part but the last. Cloudflare R2 takes no unequal ones
_PAUSES = (0.05, 0.2, 0.5, 1, 2)  # seconds between tries of a conditional write that met another

# botocore gives the HTTP status as the code of a reply without a body.
_LOST_RACE = ("PreconditionFailed", "412")
_CONFLICT = ("ConditionalRequestConflict", "OperationAborted", "409")  # with another request, which may fail too
_UPLOAD_GONE = ("NoSuchUpload", "404")
_NOT_ALLOWED = ("AccessDenied", "403", "MethodNotAllowed", "405", "NotImplemented", "501")


class Upload(NamedTuple):
    """An upload in parts that is not yet completed."""

    path: str
    id: str


class UploadLost(Exception):
    """An upload cannot be completed any more, though a new one could be."""


def find_error_code(error: BaseException) -> str | None:
    """Find the server's code in botocore's error, which s3fs gives as the cause of its own."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def is_not_allowed(error: BaseException) -> bool:
    """Tell whether the account may not make this kind of request, or the server does not know it."""
    return find_error_code(error) in _NOT_ALLOWED


def put(fs: Any, path: str, content: bytes, replace: bool) -> None:
    """Write a small object in one request. Without `replace`, raise FileExistsError if there is one."""
    for pause in (*_PAUSES, None):
        try:
            fs.pipe_file(path, content, mode="overwrite" if replace else "create")
            return
        except OSError as error:
            code = find_error_code(error)
            if not replace and code in _LOST_RACE:
                raise FileExistsError(path) from None
            if pause is None or code not in _CONFLICT:
                raise
            time.sleep(pause)


def open_upload(fs: Any, path: str, replace: bool) -> Any:
    """Open a file whose content goes up in parts, and which appears only when it is committed."""
    return fs.open(path, "wb" if replace else "xb", autocommit=False)


def send_last_part(file: Any) -> Upload:
    file.close()
    return Upload(file.path, file.mpu["UploadId"])


def discard(file: Any) -> None:
    """Call off a file's upload after a failure."""
    with contextlib.suppress(Exception):  # botocore has errors of its own, and the first error is the one to tell
        file.discard()
    file.closed = True  # or collecting it would try to upload the rest


def copy(fs: Any, source: str, path: str) -> tuple[Upload, Callable[[], None]]:
    """Copy an object on the server into an upload in parts. Return that, and the request which completes it."""
    size = fs.size(source)
    bucket, key, _ = fs.split_path(path)
    upload = Upload(path, fs.call_s3("create_multipart_upload", Bucket=bucket, Key=key)["UploadId"])
    parts = []
    with aborting_on_failure(fs, upload):
        for number, start in enumerate(range(0, size, _COPY_PART), 1):
            request = {"PartNumber": number, "CopySource": source}
            if size > _COPY_PART:
                request["CopySourceRange"] = f"bytes={start}-{min(start + _COPY_PART, size) - 1}"
            reply = _call(fs, "upload_part_copy", upload, **request)
            parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
    return upload, lambda: _call(fs, "complete_multipart_upload", upload, MultipartUpload={"Parts": parts})


def complete(fs: Any, upload: Upload, commit: Callable[[], None], replace: bool) -> None:
    """Complete an upload by calling `commit`. Without `replace`, raise FileExistsError if there is an object."""
    try:
        commit()
    except OSError as error:
        code = find_error_code(error)
        if not replace and code in _LOST_RACE:
            raise FileExistsError(upload.path) from None
        if code not in (*_CONFLICT, *_UPLOAD_GONE):
            raise
        if not replace and fs.exists(upload.path):  # it may be our own, from a request whose reply was lost
            raise FileExistsError(upload.path) from None
        raise UploadLost(f"{code}: {error}") from error  # S3 wants the whole upload again after a conflict


def abort(fs: Any, upload: Upload) -> None:
    with contextlib.suppress(FileNotFoundError):  # it is completed, or another worker was quicker
        _call(fs, "abort_multipart_upload", upload)


@contextlib.contextmanager
def aborting_on_failure(fs: Any, upload: Upload) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to tell
            abort(fs, upload)
        raise


def list_uploads(fs: Any, root: str) -> Iterator[Upload]:
    """List the unfinished uploads of a table's files below `root`."""
    bucket, _, prefix = f"{root}/".partition("/")
    own = tuple(prefix + start for start in ("data/", RECORDS, "_manifest.json", "_projection", "README.md"))
    markers: dict[str, str] = {}
    while True:
        page = fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix, **markers)
        for upload in page.get("Uploads", []):
            if upload["Key"].startswith(own):
                yield Upload(f"{bucket}/{upload['Key']}", upload["UploadId"])
        if not page.get("IsTruncated"):
            return
        markers = {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if page.get(f"Next{name}")}


def read_tags(fs: Any, paths: Sequence[str]) -> dict[str, str]:
    """Read the ETags of those objects that exist."""
    with ThreadPoolExecutor(16) as pool:
        tags = list(pool.map(lambda path: _read_tag(fs, path), paths))
    return {path: tag for path, tag in zip(paths, tags, strict=True) if tag}


def remove(fs: Any, tags: dict[str, str]) -> None:
    """Remove the objects that still have these ETags, in order."""
    for path, tag in tags.items():
        bucket, key, _ = fs.split_path(path)
        try:
            fs.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=tag)
        except OSError:
            if _read_tag(fs, path) == tag:
                raise


def _read_tag(fs: Any, path: str) -> str | None:
    try:
        return fs.info(path).get("ETag")
    except FileNotFoundError:
        return None


def _call(fs: Any, method: str, upload: Upload, **request: Any) -> Any:
    bucket, key, _ = fs.split_path(upload.path)
    return fs.call_s3(method, Bucket=bucket, Key=key, UploadId=upload.id, **request)
