"""Warns about an experiment's folder inside the copy that Ray makes of a job's working directory."""

from __future__ import annotations

import re
from collections.abc import Iterator

_IN_PACKAGE = re.compile(r"/runtime_resources/(working_dir|py_modules)_files/")


def about_location(location: str) -> Iterator[str]:
    if _IN_PACKAGE.search(location):
        yield (
            f"The experiment's folder, {location}, is inside Ray's temporary copy of the working directory. Ray may "
            "delete it when the job ends, and the next job may get another copy, where a resume finds nothing. "
            "Set storage_path to an absolute path, or to a bucket such as s3://bucket/runs."
        )
