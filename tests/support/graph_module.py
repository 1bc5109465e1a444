"""A node graph as plain PyTorch. The kernel is tested and timed against it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from phylon.genomes.nodes.genome import Wiring

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gaussian": lambda x: (-x * x / 2).exp(),
    "steep_sigmoid": lambda x: (4.9 * x).sigmoid(),
}


class GraphModule(nn.Module):
    """Takes encoded features, and gives the outputs before they are read."""

    sources: Tensor

    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        self.outputs, self.activate = wiring.outputs, ACTIVATIONS[wiring.activation]
        self.fan_ins = [len(sources) for sources in wiring.genome().nodes]
        self.weights = nn.Parameter(torch.tensor(wiring.active["weight"].tolist()))
        self.register_buffer("sources", torch.tensor(wiring.edges().sources))

    def forward(self, features: Tensor) -> Tensor:
        values = nn.functional.pad(features, (1, 0), value=1.0)  # node 0 is the bias
        hidden = len(self.fan_ins) - self.outputs
        nodes = zip(
            torch.split(self.sources, self.fan_ins),
            torch.split(self.weights, self.fan_ins),
            strict=True,
        )
        for node, (sources, weights) in enumerate(nodes):
            total = values.index_select(1, sources) @ weights[:, None]
            values = torch.cat([values, self.activate(total) if node < hidden else total], dim=1)
        return values[:, -self.outputs :]
