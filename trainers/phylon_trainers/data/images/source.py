"""Images as a data source."""

from collections.abc import Mapping
from typing import Any

from phylon.interfaces.data_source import DataSource, Sources
from phylon_trainers.data.images import dataset, memory, sources
from phylon_trainers.data.images.settings import ImageSettings


class ImageSource(DataSource):
    reads = sources.READS

    def __init__(self, given: Sources, settings: ImageSettings) -> None:
        self.images = dataset.read(given, settings)
        self.dataset = self.images.summary()

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        return not ImageSettings.rule_out(source, given) and sources.is_labelled_source(source)

    @classmethod
    def to_file(cls, data: Any) -> tuple[bytes, str] | None:
        return memory.to_npz(data)
