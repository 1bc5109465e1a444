"""A trained individual, which has a network for each fold, and a model of one or several."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from phylon.genomes.layers.genome import LayerStack
from phylon_trainers.common import saving
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.loss import Calibration, answers_of
from phylon_trainers.common.table_model import Doubles, TableModel
from phylon_trainers.common.table_source import Source
from phylon_trainers.data.tables.schema import Schema
from phylon_trainers.dense import source as network_source
from phylon_trainers.dense import threads
from phylon_trainers.dense.encoding import Encoding, Floats, Inputs
from phylon_trainers.dense.ensemble import Member
from phylon_trainers.dense.kernel import Indices
from phylon_trainers.dense.network import Layout


class Trained(NamedTuple):
    """What an evaluation stores as its weights. The networks are calibrated."""

    genome: LayerStack
    networks: Floats  # a row for each fold
    outputs: Floats  # for the held-out rows of each fold in turn
    data: str  # the fingerprint of the data and its folds
    curve: list[dict[str, float]]

    def to_bytes(self) -> bytes:
        header = {"genome": self.genome.spec(), "data": self.data, "curve": self.curve}
        return saving.save({"networks": self.networks, "outputs": self.outputs}, header)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        genome = LayerStack.from_spec(header["genome"])
        return cls(genome, arrays["networks"], arrays["outputs"], header["data"], header["curve"])


@dataclass(frozen=True)
class DenseModel(TableModel):
    encoding: Encoding
    members: tuple[Member, ...]
    calibration: Calibration

    @classmethod
    def of(cls, encoding: Encoding, weights: bytes, networks: int) -> Self:
        """One individual, with the networks of its first folds."""
        trained, name = Trained.from_bytes(weights), hashlib.sha256(weights).hexdigest()
        member = Member(name, 1.0, Layout(trained.genome, encoding), trained.networks[:networks])
        unchanged = Calibration(1.0, np.zeros(encoding.schema.outputs))
        return cls(encoding.schema, encoding, (member,), unchanged)

    def to_bytes(self) -> bytes:
        arrays = {f"networks.{at}": each.networks for at, each in enumerate(self.members)}
        header = {
            "schema": self.schema.model_dump(mode="json"),
            "members": [[m.name, m.share, m.layout.genome.spec()] for m in self.members],
            "calibration": [self.calibration.scale, self.calibration.offsets.tolist()],
        }
        return saving.save(arrays | self.encoding.arrays(), header | self.decision.header())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        encoding = Encoding.from_arrays(Schema.model_validate(header["schema"]), arrays)
        members = tuple(
            Member(
                name, share, Layout(LayerStack.from_spec(spec), encoding), arrays[f"networks.{at}"]
            )
            for at, (name, share, spec) in enumerate(header["members"])
        )
        scale, offsets = header["calibration"]
        calibration, decision = Calibration(scale, np.array(offsets)), Decision.from_header(header)
        return cls(encoding.schema, encoding, members, calibration, decision=decision)

    def with_weights(self, weights: bytes) -> Self:
        return self.of(self.encoding, weights, len(self.members[0].networks))

    def of_fold(self, fold: int) -> Self:
        """With only the networks that did not train on this fold's held-out rows."""
        own = (each._replace(networks=each.networks[fold : fold + 1]) for each in self.members)
        return replace(self, members=tuple(own))

    def cheaper(self) -> Self:
        return self.of_fold(0)

    def answers_for(self, parsed: pd.DataFrame) -> Doubles:
        # In float32, BLAS may round a row differently by its place among the others.
        doubled = tuple(m._replace(networks=m.networks.astype(float)) for m in self.members)
        outputs = replace(self, members=doubled).raw_outputs(self.encoding.encode(parsed))
        return answers_of(self.schema, outputs)

    def raw_outputs(self, inputs: Inputs, rows: Indices | None = None) -> Doubles:
        """Logits, or the targets on the schema's scale."""
        chosen = np.arange(len(inputs.values), dtype=np.uint64) if rows is None else rows

        def part(pair: tuple[Member, Floats]) -> Doubles:
            member, weights = pair
            return member.layout.outputs(weights, inputs, chosen) * member.network_share

        pairs = [(member, weights) for member in self.members for weights in member.networks]
        return self.calibration(np.asarray(sum(threads.mapped(part, pairs))))

    def source(self) -> Source:
        return network_source.write(self.encoding, self.members, self.calibration)
