"""Conditional writes and removals on S3. An upload in parts is the staged action that another worker can call off."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from .locations import RECORDS

_COPY_PART = 1 << 30
_PAUSES = (0.05, 0.2, 0.5, 1, 2)  # seconds between tries of a conditional write that met another


def put(fs: Any, path: str, content: bytes, replace: bool) -> None:
    """Write a small object in one request. Without `replace`, raise FileExistsError if there is one."""
    for pause in (*_PAUSES, None):
        try:
            fs.pipe_file(path, content, mode="overwrite" if replace else "create")
            return
        except OSError as error:
            if not replace and _is_conflict(error) and fs.exists(path):
                raise FileExistsError(path) from None
            if pause is None or not _is_conflict(error):
                raise
            time.sleep(pause)


@contextlib.contextmanager
def uploading(fs: Any, path: str, replace: bool, guard: Callable[[], None] | None) -> Iterator[IO[bytes]]:
    """Open an upload in parts, and complete it after the block and the guard. If either raises, call it off."""
    file = fs.open(path, "wb" if replace else "xb", autocommit=False)
    try:
        yield file
        file.close()
        if guard:
            guard()
        try:
            file.commit()
        except OSError as error:
            if not replace and fs.exists(path):
                raise FileExistsError(path) from None
            if not replace and _is_conflict(error):  # S3 wants the whole upload again after a conflict
                raise FileNotFoundError(path) from error
            raise
    except BaseException:
        with contextlib.suppress(Exception):  # botocore has errors of its own, and the first error is the one to tell
            file.discard()
        file.closed = True  # or collecting it would try to upload the rest
        raise


def copy(fs: Any, source: str, path: str, guard: Callable[[], None]) -> None:
    """Copy an object on the server, as an upload in parts that is completed after the guard."""
    bucket, key, _ = fs.split_path(path)
    size = fs.size(source)
    upload = {"Bucket": bucket, "Key": key}
    upload["UploadId"] = fs.call_s3("create_multipart_upload", **upload)["UploadId"]
    parts = []
    for number, start in enumerate(range(0, size, _COPY_PART), 1):
        request = {"PartNumber": number, "CopySource": source}
        if size > _COPY_PART:
            request["CopySourceRange"] = f"bytes={start}-{min(start + _COPY_PART, size) - 1}"
        reply = fs.call_s3("upload_part_copy", **upload, **request)
        parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
    try:
        guard()
    except BaseException:
        with contextlib.suppress(OSError):
            fs.call_s3("abort_multipart_upload", **upload)
        raise
    fs.call_s3("complete_multipart_upload", **upload, MultipartUpload={"Parts": parts})


def remove(fs: Any, paths: Sequence[str], guard: Callable[[], None]) -> None:
    """Remove the objects that were there before the guard was called, and none that has replaced one since."""

    def read_tag(path: str) -> str | None:
        try:
            return fs.info(path).get("ETag")
        except FileNotFoundError:
            return None

    with ThreadPoolExecutor(16) as pool:
        tags = list(pool.map(read_tag, paths))
    guard()
    for path, tag in zip(paths, tags, strict=True):
        if not tag:
            continue
        bucket, key, _ = fs.split_path(path)
        try:
            fs.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=tag)
        except OSError:
            if read_tag(path) == tag:
                raise


def abort_uploads(fs: Any, root: str) -> None:
    """Abort every unfinished upload of a table's files below `root`."""
    bucket, _, prefix = f"{root}/".partition("/")
    own = tuple(prefix + start for start in ("data/train-", RECORDS, "_manifest.json", "_projection", "README.md"))
    for upload in _list_uploads(fs, bucket, prefix):
        if not upload["Key"].startswith(own):
            continue
        try:
            fs.call_s3("abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
        except FileNotFoundError:  # another worker was quicker
            continue
        except PermissionError:  # not every account may abort them
            return


def _list_uploads(fs: Any, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    markers: dict[str, str] = {}
    while True:
        try:
            page = fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix, **markers)
        except PermissionError:  # not every account may list them
            return
        yield from page.get("Uploads", [])
        if not page.get("IsTruncated"):
            return
        markers = {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if page.get(f"Next{name}")}


def _is_conflict(error: OSError) -> bool:
    """Recognise the ways in which s3fs reports 412 and 409. The latter comes as EIO, and may have no winner yet."""
    return isinstance(error, FileExistsError) or error.errno in (errno.EIO, errno.EBUSY, errno.EINVAL)
