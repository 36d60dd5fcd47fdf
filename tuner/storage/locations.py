"""From what a user gives as an experiment, a folder or a bucket's URI, to its store."""

from __future__ import annotations

import os
import re
from typing import Any

from tuner.errors import InputError
from tuner.storage.journal import JOURNAL_FILE
from tuner.storage.local import LocalStore
from tuner.storage.manifest import MANIFEST_FILE
from tuner.storage.store import Store

_SCHEMES = ("s3", "gs", "az")
_OTHER_NAMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "azure": "az", "abfs": "az", "abfss": "az", "wasbs": "az"}
_URI = re.compile(r"(s3|gs|gcs|hdfs|az|abfss?|https?):/|[a-zA-Z][\w+.-]+://")


def is_uri(location: str) -> bool:
    return bool(_URI.match(location))


def location_of(path: Any) -> str:
    """An absolute path, or a bucket's URI with no slash at its end."""
    text = os.fspath(path).removeprefix("file://")
    return _checked_uri(text) if is_uri(text) else os.path.abspath(os.path.expanduser(text))


def store_at(path: Any, is_exact: bool = False) -> Store:
    """The store for an experiment's folder or URI. Unless that `is_exact`, the manifest or journal in it will do."""
    location = location_of(path)
    if not is_exact and os.path.basename(location) in (MANIFEST_FILE, JOURNAL_FILE):
        location = os.path.dirname(location)
    if not is_uri(location):
        return LocalStore(location)
    from tuner.storage.bucket.store import BucketStore

    return BucketStore(location)


def _checked_uri(text: str) -> str:
    scheme, _, rest = text.partition(":")
    scheme, (bucket, *names) = scheme.lower(), rest.lstrip("/").split("/")
    if scheme not in _SCHEMES:  # the rest is not shown, since it may hold a password
        fix = f"Write {_OTHER_NAMES[scheme]}://BUCKET/PATH." if scheme in _OTHER_NAMES else "Give one of those."
        raise InputError(f"An experiment is kept in a folder, or at s3://, gs:// or az://, and not {scheme}://. {fix}")
    if "?" in rest or "@" in bucket or (":" in bucket and "@" in rest):
        raise InputError(
            f"This {scheme}:// URI holds credentials or options, which would be stored and shown with it. Write only "
            f"{scheme}://BUCKET/PATH, and give the rest in the provider's environment variables."
        )
    if not rest.startswith("//"):
        raise InputError(f"{scheme}: needs two slashes after it. pathlib.Path drops one, so give the URI as a string.")
    if rest.startswith("///") or not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise InputError(
            f"This URI does not start with a bucket's name. Write {scheme}://BUCKET/PATH. A server's address goes "
            "in the provider's environment variable, such as AWS_ENDPOINT_URL."
        )
    if {".", ".."} & set(names) or not rest.isprintable():
        raise InputError(f"{text!r} holds '.', '..' or a control character, which a bucket's paths cannot. Remove it.")
    return "/".join([f"{scheme}://{bucket}", *filter(None, names)])
