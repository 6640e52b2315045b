"""Sphinx's settings for `make docs`. Its source is the whole repository, so links work as they do there."""

import inspect
import re
from importlib import import_module
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

import dclust

project = "dclust"
release = dclust.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/site/**.rst"]
exclude_patterns = ["docs/site/templates"]
templates_path = [str(Path(__file__).with_name("templates"))]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

html_theme = "furo"
html_copy_source = False
html_show_copyright = False
myst_heading_anchors = 4
highlight_language = "none"

default_role = "code"
autosummary_ignore_module_all = False  # the reference lists each module's `__all__`
autosummary_imported_members = True
autodoc_typehints = "none"  # the docstrings give types, with shapes
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]  # several may share one entry
strip_signature_backslash = True  # otherwise a fitted attribute loses its last underscore
napoleon_use_rtype = False


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the README's table of pages the site's contents. A page that it leaves out fails the build."""
    if page == root_doc:
        pages = re.findall(r"^\| \[.*?\]\((\S+)\.md\)", source[0], re.MULTILINE)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "docs/site/reference", "```"])


def is_internal(app: Sphinx, kind: str, name: str, member: object, *_: object) -> bool | None:
    """Leave out the members that serve the engine or scikit-learn. A user's method says what it returns."""
    if inspect.isclass(member):
        return None
    return name.startswith("set_") or "\nReturns\n" not in (inspect.getdoc(member) or "") or None


def escape_shapes(app: Sphinx, kind: str, name: str, value: object, _: object, lines: list[str]) -> None:
    """Keep shapes such as (n_iter_,) and (*row_shape, k) from being read as links and emphasis."""
    for number, line in enumerate(lines):
        if shape := re.search(r"of shape .*", line):
            lines[number] = line[: shape.start()] + re.sub(r"_\b|\*", r"\\\g<0>", shape[0])


def check_reference(app: Sphinx, env: BuildEnvironment) -> None:
    """Warn of each public name that the reference lacks."""
    described = env.domains.python_domain.objects
    for module in env.domains.python_domain.modules:
        for name in import_module(module).__all__:
            if f"{module}.{name}" not in described:
                getLogger(__name__).warning(f"The API reference lacks {module}.{name}.")


def setup(app: Sphinx) -> None:
    app.connect("env-check-consistency", check_reference)
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", is_internal)
    app.connect("autodoc-process-docstring", escape_shapes, priority=400)  # before napoleon
