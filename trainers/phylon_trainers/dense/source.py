"""A model of dense networks written out as PyTorch source, with its columns' encoding inside it.

The networks of an individual's folds run as one batch of matrix products.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common import table_source
from phylon_trainers.common.loss import Calibration
from phylon_trainers.common.table_source import Arrays, Source
from phylon_trainers.dense.encoding import RANK_RANGE, SOFT_LIMIT, Encoding
from phylon_trainers.dense.ensemble import Member
from phylon_trainers.dense.kernel import MOST_LOG

NETWORK = '''\

MEMBERS = [
{members}
]


class Search(nn.Module):
    """For each value, the last place in its column's part of `keys` that is not above it."""

    def __init__(self, columns, keys, longest):
        super().__init__()
        self.steps = [2**power for power in range(longest.bit_length())][::-1]
        self.register_buffer("keys", torch.zeros(keys, dtype=torch.float64))
        self.register_buffer("firsts", torch.zeros(columns, dtype=torch.int64))
        self.register_buffer("lasts", torch.zeros(columns, dtype=torch.int64))

    def forward(self, values):
        places = self.firsts.expand(values.shape)
        for step in self.steps:
            further = (places + step).minimum(self.lasts)
            places = torch.where(self.keys[further] <= values, further, places)
        return places


class Member(nn.Module):
    """One individual: a network for each fold. It gives the sum of their outputs."""

    def __init__(self, shapes, bins, layers, is_log):
        super().__init__()
        self.bins, self.layers, self.is_log = bins, layers, is_log
        for name, shape in shapes.items():
            kind = torch.int64 if name.endswith(("columns", "starts")) else torch.float32
            self.register_buffer(name, torch.zeros(shape, dtype=kind))

    def forward(self, values, ranks, codes):
        parts, folds = [], self.bias_0.shape[0]
        if hasattr(self, "plain_columns"):
            parts.append(values[:, self.plain_columns].expand(folds, -1, -1))
        if hasattr(self, "numbers"):  # linear between the edges of each bin
            places = ranks[:, self.number_columns] * self.bins
            low = places.floor().clamp(max=self.bins - 1)
            edges, share = low.long() + self.number_starts, (places - low)[:, :, None]
            below, above = self.numbers[:, edges], self.numbers[:, edges + 1]
            parts.append((below + share * (above - below)).flatten(2))
        if hasattr(self, "levels"):
            places = codes[:, self.level_columns] + self.level_starts
            parts.append(self.levels[:, places].flatten(2))
        x = torch.cat(parts, dim=2)
        for at, (activation, has_skip) in enumerate(self.layers):
            y = x @ getattr(self, f"weight_{{at}}") + getattr(self, f"bias_{{at}}")
            y = y * y.sigmoid() if activation == "silu" else y.relu()
            x = x + y if has_skip else y
        last = len(self.layers)
        x = x @ getattr(self, f"weight_{{last}}") + getattr(self, f"bias_{{last}}")
        return (x.clamp(max={most_log}).exp() * self.factor if self.is_log else x).sum(dim=0)


class Network(nn.Module):
    """Takes N x {columns} raw values as float64, with NaN if missing, and gives {gives}."""

    def __init__(self):
        super().__init__()
{buffers}
        self.members = nn.ModuleList(Member(**each) for each in MEMBERS)

    def forward(self, rows):
        parts, values, ranks, codes = [], None, None, None
{encoding}
        x = self.offsets
        for member in self.members:
            x = x + member(values, ranks, codes)
        return {answer}
'''
NUMBERS = f"""\
        features = torch.cat([part.float() for part in parts], dim=1)
        numbers = parts[0].float().double()
        scaled = (numbers - self.medians) / self.spreads
        scaled = scaled / (1 + (scaled / {SOFT_LIMIT}).square()).sqrt()
        places = self.quantiles(numbers).minimum(self.quantiles.lasts - 1)
        low, high = self.quantiles.keys[places], self.quantiles.keys[places + 1]
        passed = places - self.quantiles.firsts + ((numbers - low) / (high - low)).clamp(0, 1)
        ranks = (passed / (self.quantiles.lasts - self.quantiles.firsts)).float()
        centred = {RANK_RANGE} * (ranks - self.median_ranks)
        values = torch.cat([scaled.float(), centred, features], dim=1)"""
CODES = """\
        keys = rows[:, self.coded_columns]
        places = self.known(keys)  # the code of an unknown level is 0
        codes = torch.where(self.known.keys[places] == keys, places - self.known.firsts + 1, 0)"""


def write(encoding: Encoding, members: Sequence[Member], calibration: Calibration) -> Source:
    schema, count = encoding.schema, len(encoding.numbers)
    # Text becomes codes here, and not features.
    bare = schema.model_copy(
        update={"inputs": tuple(c.updated(levels=(), level_means=()) for c in schema.inputs)}
    )
    steps, buffers, order = table_source.encoding(bare)
    places = list(range(2 * count))  # of each of `Inputs.values`, in the source's `values`
    for at, extras in encoding.extras.items():
        first = bare.feature_starts[at] + 1
        places += [2 * count + order.index(first + n) for n in range(len(extras))]

    searches, coded = {}, sorted({at for each in members for at in each.layout.coded})
    if count:
        steps.append(NUMBERS)
        buffers |= {"medians": encoding.centres, "spreads": encoding.scales}
        buffers["median_ranks"], searches["quantiles"] = encoding.medians, encoding.quantiles
    if coded:
        steps.append(CODES)
        buffers["coded_columns"] = np.array(coded)
        # A column without levels still needs a key, which then equals nothing.
        searches["known"] = tuple(np.append(encoding.levels[at], np.nan) for at in coded)

    output = "labels" if schema.labels else schema.output
    offsets, weights, listed = calibration.offsets, Arrays(), []
    for at, member in enumerate(members):
        genome = member.layout.genome
        if genome.target == "log":
            offsets = offsets + calibration.scale * member.share * encoding.from_log[1]
        own = _member(member, calibration.scale, places, coded)
        weights |= {f"members.{at}.{name}": each for name, each in own.items()}
        arguments = {
            "shapes": {name: each.shape for name, each in own.items()},
            "bins": genome.bins,
            "layers": [(each.activation, each.has_skip) for each in genome.layers],
            "is_log": genome.target == "log",
        }
        listed.append(arguments)
    buffers |= table_source.target_buffers(schema, output) | {"offsets": offsets.astype(np.float32)}
    declared = [table_source.declared(buffers)]
    for name, parts in searches.items():
        lengths = np.array(list(map(len, parts)))
        declared.append(
            f"        self.{name} = Search({len(parts)}, {lengths.sum()}, {lengths.max() - 1})"
        )
        weights[f"{name}.keys"] = np.concatenate(parts).astype(float)
        weights |= {
            f"{name}.firsts": lengths.cumsum() - lengths,
            f"{name}.lasts": lengths.cumsum() - 1,
        }
    source = NETWORK.format(
        members="\n".join(f"    {each}," for each in listed),
        most_log=MOST_LOG,
        columns=len(schema.inputs),
        gives="the targets" if output == "linear" else "probabilities",
        buffers="\n".join(declared),
        encoding="\n".join(steps),
        answer=table_source.ANSWERS[output],
    )
    limits = {"soft_limit": SOFT_LIMIT, "rank_range": RANK_RANGE, "most_log": MOST_LOG}
    return Source(source, buffers | weights, {"output": output, "members": listed, **limits})


def _member(member: Member, scale: float, places: Sequence[int], coded: Sequence[int]) -> Arrays:
    """Its scales go into its first layer, and its share of the model into its last."""
    layout, genome, found = member.layout, member.layout.genome, Arrays()
    networks = [layout.parts(each) for each in member.networks]

    def stacked(name: str) -> NDArray[Any]:
        return np.stack([parts[name] for parts in networks])

    last = len(genome.layers)
    for at in range(last + 1):
        found[f"weight_{at}"] = stacked(f"weight.{at}")
        found[f"bias_{at}"] = stacked(f"bias.{at}")[:, None]
    if layout.plain:
        found["plain_columns"] = np.array([places[at] for at in layout.plain])
        found["weight_0"][:, : len(layout.plain)] *= stacked("scales")[:, :, None]
    if count := len(layout.embedded):
        tables = np.stack([layout.table(each).swapaxes(0, 1) for each in member.networks])
        found["numbers"] = tables.reshape(len(tables), -1, genome.number_size)
        found["number_columns"] = np.array(layout.embedded) - len(layout.encoding.numbers)
        found["number_starts"] = np.arange(count) * (genome.bins + 1)
    if layout.coded:  # every embedding is padded to the longest, and so are its weights
        counts, sizes = zip(*layout.coded.values(), strict=True)
        start, longest = layout.widths[0] - sum(sizes), max(sizes)
        padded = [
            np.pad(stacked(f"levels.{at}"), ((0, 0), (0, 0), (0, longest - size)))
            for at, size in zip(layout.coded, sizes, strict=True)
        ]
        found["levels"] = np.concatenate(padded, axis=1)
        found["level_columns"] = np.array([coded.index(at) for at in layout.coded])
        found["level_starts"] = np.array([0, *accumulate(counts)][:-1])
        ends = np.repeat(start + np.cumsum(sizes), longest - np.array(sizes))
        found["weight_0"] = np.insert(found["weight_0"], ends, 0, axis=1)
    share = scale * member.network_share
    if genome.target == "log":
        found["factor"] = np.asarray(share * layout.encoding.from_log[0], np.float32)
    else:
        found[f"weight_{last}"] *= share
        found[f"bias_{last}"] *= share
    return found
