"""Where the page's own files are, and the chart library that Plotly's package brings."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("page")


def plotly_script() -> Path:
    package: Any = find_spec("plotly")  # which takes long to import
    return Path(package.origin).parent / "package_data" / "plotly.min.js"
