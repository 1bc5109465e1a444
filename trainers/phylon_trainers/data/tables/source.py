"""Tables as a data source."""

from collections.abc import Mapping
from typing import Any

from phylon.interfaces.data_source import Dataset, DataSource, Sources
from phylon_trainers.data.tables import basis, dataset, sources
from phylon_trainers.data.tables.settings import TableSettings


class TableSource(DataSource):
    reads = sources.READS

    def __init__(self, given: Sources, settings: TableSettings) -> None:
        self.table = table = dataset.read(given, settings)
        self.basis = basis.of(schema := table.schema, settings)
        fingerprints = {split: dataset.fingerprint(*pair) for split, pair in table.splits.items()}
        names = schema.classes or [target.name for target in schema.targets]
        terminals = {"inputs": schema.feature_names, "outputs": [str(name) for name in names]}
        self.dataset = Dataset(
            table.description, fingerprints, table.held_out, terminals, table.seen, table.overlap
        )

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        return sources.is_table(source)

    @classmethod
    def to_file(cls, data: Any) -> tuple[bytes, str] | None:
        return sources.to_parquet(data)
