"""Importing this makes a process's SQLAlchemy engines share their compiled statements.

Each workspace has an engine of its own, and a short run spends much of its time compiling SQL.
"""

from sqlalchemy import Engine
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.util import LRUCache

_compiled, _initialise = LRUCache(5000), Engine.__init__


def _initialise_sharing(engine, *arguments, **options):
    _initialise(engine, *arguments, **options)
    engine.update_execution_options(compiled_cache=_compiled)


Engine.__init__ = _initialise_sharing
# A statement's key has its engine's dialect in it.
DefaultDialect.__eq__ = lambda one, other: type(one) is type(other)
DefaultDialect.__hash__ = lambda one: hash(type(one))
