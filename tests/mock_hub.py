"""A Hugging Face hub on loopback, which can be silent, slow, limited or gated, and whose repositories can change."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pytest
from huggingface_hub import HfFileSystem, constants

_API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class MockHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # the files of each
        self.main = {}  # each repository's latest commit
        self.requests = []
        self.bytes_sent = 0
        self.delay = 0
        self.failures = []  # the statuses of the next replies
        self.gated = set()
        self.broken = []  # for the next downloads: "cut" ends the connection early, and "short" sends half a file

    def commit(self, name, folder):
        """Make a folder's files the latest commit of a repository."""
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        self.main[name] = hashlib.sha1(repr((name, files)).encode()).hexdigest()
        self.commits[self.main[name]] = files
        return self.main[name]

    def lead_here(self, cache):
        """A mishap that has another process use this hub."""
        return partial(lead_to, self.url, cache / "cache", pytest.MonkeyPatch())

    def handle_error(self, request, client_address):
        """A client that has given up waiting is no error."""


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        time.sleep(hub.delay)
        with suppress(IndexError):
            return self.send(hub.failures.pop(0))
        match = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not match or match[1] not in hub.main:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        name, action, revision, inside = (unquote(part or "") for part in match.groups())
        commit = hub.main[name] if revision in ("", "main") else revision
        if commit not in hub.commits:
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if action == "resolve":
            return self.send_file(name, commit, files.get(inside))
        entries = list_entries(files)
        if action == "paths-info":
            return self.send_json([entry for entry in entries if entry["path"] in form["paths"]])
        if action == "tree":
            below = (
                re.escape(inside) + "/" * bool(inside) + (".+" if "recursive=true" in self.path.lower() else "[^/]+")
            )
            found = [entry for entry in entries if re.fullmatch(below, entry["path"])]
            return self.send_json(found) if found else self.send(404, headers={"X-Error-Code": "EntryNotFound"})
        return self.send_json({"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]})

    do_GET = do_HEAD = do_POST = answer

    def send_file(self, name, commit, content):
        if name in self.server.gated:
            return self.send(403, headers={"X-Error-Code": "GatedRepo"})
        if content is None:
            return self.send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        if self.command == "GET" and self.server.broken:
            if self.server.broken.pop(0) == "cut":
                return self.send(200, b"", headers | {"Content-Length": len(content)})
            return self.send(200, content[: len(content) // 2], headers)
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.send(206, content[int(span[1]) : int(span[2] or len(content)) + 1], headers)
        return self.send(200, content, headers)

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(body)
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def list_entries(files):
    folders = {path[:end] for path in files for end, letter in enumerate(path) if letter == "/"}
    entries = [{"type": "directory", "path": path, "oid": "0"} for path in sorted(folders)]
    return entries + [{"type": "file", "path": path, "oid": "0", "size": len(data)} for path, data in files.items()]


def lead_to(url, cache, monkeypatch):
    """Point the hub's client and `datasets` at a hub and a cache, and cut wordtable's pauses short."""
    for owner, name, value in [
        (constants, "ENDPOINT", url),
        (constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"),
        (constants, "HF_HUB_CACHE", str(cache / "hub")),
        (constants, "HF_ASSETS_CACHE", str(cache / "assets")),
        (constants, "HF_HUB_OFFLINE", False),
        (constants, "HF_HUB_DISABLE_TELEMETRY", True),
        (datasets.config, "HF_ENDPOINT", url),
        (datasets.config, "HUB_DATASETS_URL", url + "/datasets/{repo_id}/resolve/{revision}/{path}"),
        (datasets.config, "HF_DATASETS_CACHE", cache / "datasets"),
        (datasets.config, "HF_HUB_OFFLINE", False),
        (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
        (datasets.config, "USE_PARQUET_EXPORT", False),
    ]:
        monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr("wordtable.storage.hub._PAUSES", (0.01,) * 4)
    HfFileSystem.clear_instance_cache()


@contextmanager
def serve_hub(cache, monkeypatch):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        lead_to(hub.url, cache, monkeypatch)
        yield hub
        HfFileSystem.clear_instance_cache()
        hub.shutdown()
