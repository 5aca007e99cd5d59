"""What every report page shares."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from milpe_runtime.storage import new_file, write_json

_STYLE: Any = {
    "text.parse_math": False,  # a label with $ in it stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "milpe",
}


class Charts:
    """Collects charts as data URIs."""

    def __init__(self) -> None:
        self.images: dict[str, str] = {}

    @contextmanager
    def draw(self, title: str, width: float = 3.6, height: float = 3.4, **axes_settings: Any) -> Iterator[Any]:
        with matplotlib.rc_context(_STYLE):
            figure = Figure((width, height))
            yield figure.add_subplot(title=title, **axes_settings)
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        self.images[title] = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def write_report(folder: Path, name: str, content: dict[str, Any], template: str | None = None, **page: Any) -> None:
    """Write `name`.json, and `name`.html from `template`, by default the one of that name."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    html = templates.get_template(f"{template or name}.html").render(content | page)
    write_json(folder / f"{name}.json", content)
    with new_file(folder / f"{name}.html") as draft:
        draft.write_text(html, encoding="utf-8")
