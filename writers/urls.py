"""URLs, and the local folders that stand for them.

A run at a URL is written to a working folder in the cache, whose path follows from the URL. So the
rest of the library knows only paths, and any run under that folder is one at a URL.
"""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

_SQUEEZED = re.compile(r"^(s3a?|gs|gcs|az|abfss?):/(?!/)")  # by `Path`
_WITH_A_KEY = re.compile(r"://[^/]*:(?!\d+/).*@|\?")

other_roots: list[Path] = []  # under which readers have their copies


def as_url(path: object) -> str | None:
    """None for a local path."""
    text = _SQUEEZED.sub(r"\1://", str(path))
    protocol, mark, rest = text.partition("://")
    return f"{protocol}://{rest.rstrip('/')}" if mark else None


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "event-writers")
    return Path(os.path.realpath(os.path.expanduser(os.environ.get("WRITERS_CACHE") or usual)))


def under(root: Path, url: str) -> Path:
    protocol, _, rest = url.partition("://")
    host, *parts = rest.split("/")
    if _WITH_A_KEY.search(url):
        raise ValueError(
            f"this {protocol}:// URL has a password or a query, which could end up in a log. Give "
            "those by the store's variables, or in fsspec's config"
        )
    if not rest or "::" in rest or {"", ".", ".."} & set(parts):
        raise ValueError(f"{url} has an empty part, '.', '..' or '::' in its path")
    return root.joinpath(quote(f"{protocol}://{host}", safe=""), *parts)


def local_path(path: str | os.PathLike[str]) -> Path:
    """A URL's working folder, or else the path itself."""
    url = as_url(path)
    return under(cache_folder() / "runs", url) if url else Path(path).expanduser()


def url_of(folder: Path) -> str | None:
    """If it is a working folder."""
    if "%3A%2F%2F" not in str(folder):
        return None
    folder, root = Path(os.path.realpath(folder)), cache_folder() / "runs"
    host, *parts = folder.relative_to(root).parts if root in folder.parents else [""]
    return "/".join([unquote(host), *parts]) if host else None


def as_typed(text: object) -> str:
    """With a URL for each folder that stands for one. A path in quotes is meant as it is."""
    if "%3A%2F%2F" not in (text := str(text)):
        return text
    own = [cache_folder() / "runs", cache_folder() / "files"]
    roots = "|".join(re.escape(str(each)) for each in [*own, *other_roots])
    return re.sub(rf"(?<!')(?:{roots})/([\w%.~-]+)", lambda found: unquote(found[1]), text)
