"""Sphinx's settings for the manual. `make docs` builds it into build/docs."""

import inspect
import re
from importlib import import_module

from sphinx.ext.autodoc import mock
from sphinx.util.inspect import signature, stringify_signature

import tuner

project = "tuner"
release = tuner.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click"]
myst_heading_anchors = 4
smartquotes = False  # it would turn the -- of a flag into a dash

html_theme = "furo"
html_title = f"tuner {release}"
html_show_copyright = False
html_copy_source = False

autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "bysource"
# These are slow to import.
autodoc_mock_imports = ["keras", "lightgbm", "lightning", "pytorch_lightning", "torch", "transformers", "xgboost"]
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

# This module derives a class with type(), which takes no mock as a base.
with mock(autodoc_mock_imports):
    for library in ("lightning.pytorch", "pytorch_lightning"):
        import_module(library).Callback = type("Callback", (), {})
    import_module("tuner.integrations.pytorch_lightning")


def as_rst(line):
    """Docstrings are plain text with code between single backticks, so nothing else in them is markup."""
    parts = re.split(r"`([^`]+)`", line)
    parts[::2] = [re.sub(r"([\\*_|`])", r"\\\1", text) for text in parts[::2]]
    parts[1::2] = [rf"\ ``{code.strip()}``\ " for code in parts[1::2]]
    return "".join(parts)


def convert_docstring(app, what, name, value, options, lines):
    lines[:] = map(as_rst, lines)


def mend_signature(app, what, name, value, options, arguments, returns):
    if inspect.isclass(value) and (arguments or "").startswith("(*args"):  # of a plug-in's or a mock's __new__
        own = signature(value.__init__, bound_method=True)
        arguments = stringify_signature(own, show_return_annotation=False, unqualified_typehints=True)
    # Sphinx lays out only a signature that is valid Python.
    return arguments and arguments.replace("<factory>", "..."), returns


def setup(app):
    app.connect("autodoc-process-docstring", convert_docstring)
    app.connect("autodoc-process-signature", mend_signature)
