"""The page as one file, with its style, scripts and libraries. It asks the network for nothing."""

from __future__ import annotations

import base64
import functools
import importlib.util
import json
import re
import secrets
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from tuner import text


def encoded(content: Any) -> bytes:
    """JSON with no `<`, so that no text of the user's can end the element that holds it."""
    try:
        data = msgspec.json.encode(content)
    except UnicodeEncodeError:  # an undecodable file name
        data = msgspec.json.encode(_printable(content))
    return data.replace(b"<", b"\\u003c")


def page_html(content: dict[str, Any]) -> str:
    """The content's `kind` is "experiment" or "comparison"; or "live", to fetch the rest from the page's server."""
    parts = {
        **_assets(),
        "content": encoded(content).decode(),
        "connect": "'self'" if content["kind"] == "live" else "'none'",
        "nonce": secrets.token_urlsafe(16),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _own_files()["page.html"])


@functools.cache
def _assets() -> dict[str, str]:
    from plotly.offline import get_plotlyjs

    # Only the DataTables bundle is wanted of itables, whose import would load pandas.
    tables = Path(str(importlib.util.find_spec("itables").origin)).with_name("html")  # type: ignore[union-attr]
    own = _own_files()
    modules = {f"tuner/{name}": source for name, source in own.items() if name.endswith(".js")}
    modules["itables"] = (tables / "dt_bundle.js").read_text(encoding="utf-8")
    imports = {name: "data:text/javascript;base64," + base64.b64encode(s.encode()).decode() for name, s in modules.items()}
    styles = [(tables / "dt_bundle.css").read_text(encoding="utf-8"), *(own[n] for n in own if n.endswith(".css"))]
    return {"style": "\n".join(styles), "imports": json.dumps({"imports": imports}), "plotly": get_plotlyjs()}


@functools.cache
def _own_files() -> dict[str, str]:
    found = sorted(files(__package__).joinpath("page").iterdir(), key=lambda file: file.name)
    return {file.name: file.read_text(encoding="utf-8") for file in found if file.is_file()}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return text.printable(value) if isinstance(value, str) else value
