"""A SQLAlchemy plugin that sets a URL's `search_path` after connecting.

PgBouncer refuses `options=-csearch_path=…` at the start of a connection, or is set to ignore it.
MLflow and Optuna make their own engines from a URL, so the URL names this plugin.
"""

import re
from typing import Any

from sqlalchemy import URL, Engine, event
from sqlalchemy.dialects import plugins
from sqlalchemy.engine import CreateEnginePlugin

PLUGIN = "phylon_search_path"
OPTION = re.compile(r"(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")


def split_off(url: URL) -> tuple[URL, str | None]:
    """The URL without a search path among its options, and that path."""
    options = " ".join(url.normalized_query.get("options", ()))
    paths = OPTION.findall(options)
    url = url.difference_update_query(["options"])
    if others := OPTION.sub("", options).strip():
        url = url.update_query_dict({"options": others})
    return url, re.sub(r"\\(.)", r"\1", paths[-1]) if paths else None


def with_path(url: URL, path: str) -> URL:
    escaped = re.sub(r"([\\\s])", r"\\\1", path)
    options = f"{url.query.get('options', '')} -csearch_path={escaped}".strip()
    return url.update_query_dict({"options": options, "plugin": PLUGIN})


def set_path(connection: Any, path: str | None) -> None:
    if path is not None:
        connection.execute("SELECT set_config('search_path', %s, false)", [path])
        connection.commit()


class SearchPath(CreateEnginePlugin):
    def update_url(self, url: URL) -> URL:
        url, self._path = split_off(url)
        return url

    def engine_created(self, engine: Engine) -> None:
        # Before SQLAlchemy's own listener, which asks for the default schema.
        event.listen(engine, "connect", lambda new, _: set_path(new, self._path), insert=True)


# Other processes, such as MLflow's server, find it by its entry point.
plugins.register(PLUGIN, __name__, SearchPath.__name__)
