"""Makes this process repeat "not found" as an NFS client does."""

import builtins
import errno
import os

from wordtable.storage import disk


def cache_absence(root, patch=setattr):
    """Remember each missing path below `root`, until this process opens or changes the folder that it would be in."""
    missing = set()

    def forget(folder):
        missing.difference_update([path for path in list(missing) if os.path.dirname(path) == folder])

    def look_up(path):
        for step in [*reversed(path.parents), path]:
            if not step.is_relative_to(root):
                continue
            if str(step) in missing or not os.access(step, os.F_OK):
                missing.add(str(step))
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))

    def wrap(owner, name, before=None, after=None):
        real = getattr(owner, name)

        def call(*arguments, **options):
            is_below = arguments and isinstance(arguments[0], str) and arguments[0].startswith(str(root))
            if is_below and before:
                before(*arguments)
            try:
                return real(*arguments, **options)
            finally:
                if is_below and after:
                    after(*arguments)

        patch(owner, name, call)

    def find(path, *_):
        look_up(type(root)(path))

    def open_file(path, mode="r", *_):
        if "r" in mode:
            find(path)
        else:
            change(path)

    def open_folder(path):
        find(path)
        forget(path.rstrip("/"))

    def change(path, *_):
        forget(os.path.dirname(path))

    wrap(builtins, "open", open_file)
    wrap(disk, "create_file", change)
    wrap(os, "mkdir", after=change)
    for name in ("stat", "lstat", "remove"):
        wrap(os, name, find)
    for name in ("listdir", "scandir"):
        wrap(os, name, open_folder)
    for name in ("link", "rename", "replace"):
        wrap(os, name, find, lambda source, target: change(target))
