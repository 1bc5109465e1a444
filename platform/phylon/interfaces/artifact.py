"""Immutable bytes, such as weights, that are passed around by their hash."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic_core import CoreSchema, core_schema


@dataclass(frozen=True)
class Artifact:
    """A small one carries its content. A large one reads it from a file, when it is asked to."""

    hash: str
    source: bytes | Callable[[], bytes] = field(compare=False, repr=False)

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(hashlib.sha256(content).hexdigest(), content)

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        """In a strategy's state it is written as its hash. The context has it under that hash."""

        def load(value: Any, info: Any) -> Any:
            return value if isinstance(value, cls) else info.context[value]

        def dump(value: Self, info: Any) -> str:
            info.context[value.hash] = value
            return value.hash

        writer = core_schema.plain_serializer_function_ser_schema(dump, info_arg=True)
        return core_schema.with_info_plain_validator_function(load, serialization=writer)
