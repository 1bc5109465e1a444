"""MLflow settings that apply to Phylon's calls, but not to the user's calls in the same process.

MLflow takes its settings from the environment at each use, and has no arguments for them. Setting
the variables would reach the user's other threads and child processes, so the functions that read
them are wrapped, and check which thread is calling.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from phylon.errors import hide_passwords
from phylon.utils.forking import GlobalLock

DEFAULTS = {
    # Nothing is sent anywhere unless the user asks for it.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    # Standard output is for results, and a server that is down must not stall a run.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
READ_AT_IMPORT = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_DISABLE_AGENT_HINT")

_is_ours = ContextVar("is_ours", default=False)
_importing = GlobalLock()  # two threads that import at once can see a half-loaded module


@contextmanager
def mlflow_defaults() -> Iterator[None]:
    """Within it, this thread's calls have `DEFAULTS` for what the user has not set."""
    load_mlflow()
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def load_mlflow() -> None:
    with _importing:
        _load()


@cache
def _load() -> None:
    unset = [name for name in READ_AT_IMPORT if name not in os.environ]
    os.environ.update({name: DEFAULTS[name] for name in unset})
    try:
        import mlflow.store.tracking.sqlalchemy_store
    finally:
        for name in unset:
            os.environ.pop(name, None)
    for name in DEFAULTS:
        if variable := getattr(mlflow.environment_variables, name, None):
            variable.get = partial(_value, variable, variable.get)
    for handler in logging.getLogger("mlflow").handlers:
        handler.addFilter(_is_shown)


def _value(variable: Any, usual: Callable[[], Any]) -> Any:
    if not _is_ours.get() or variable.name in os.environ:
        return usual()
    text = DEFAULTS[variable.name]
    return text == "true" if variable.type is bool else variable.type(text)


def _is_shown(record: logging.LogRecord) -> bool:
    if not _is_ours.get():
        return True
    record.msg, record.args = hide_passwords(record.getMessage()), ()
    # On saving a model, it warns of things about which a user can do nothing.
    is_saving = record.name.startswith("mlflow.pyfunc")
    return record.levelno >= (logging.ERROR if is_saving else logging.WARNING)
