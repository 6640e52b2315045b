"""The page's template and its filters."""

from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket
from platformdirs import user_cache_dir

from dclust import __version__
from dclust.report import verdict, wording
from dclust.report.colours import colours, css, shades


class _Compiled(FileSystemBytecodeCache):
    """A cache of the template, which takes ten times as long to compile as to render. It never fails."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


_environment = Environment(
    loader=PackageLoader("dclust.report", "."),
    bytecode_cache=_Compiled(user_cache_dir("dclust"), f"page-{__version__}-%s"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "number": wording.number,
    "counted": wording.counted,
    "percent": wording.percent,
    "short": wording.shortened,
    "duration": wording.format_duration,
    "score": verdict.score,
    "metric": verdict.metric_title,
    "colour": lambda cluster: css(colours(cluster)),
    "shades": lambda values: [list(map(css, row)) for row in shades(values)],
}
PAGE = _environment.get_template("page.html")
