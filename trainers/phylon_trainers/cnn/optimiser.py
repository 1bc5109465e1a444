"""torch's AdamW, through its function. Its class imports the compiler, at seconds a worker."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        self._parameters, self._weight_decay = parameters, weight_decay
        self._state = {
            "step": [torch.zeros(()) for _ in parameters],
            "mean": [torch.zeros_like(each) for each in parameters],
            "square": [torch.zeros_like(each) for each in parameters],
        }

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that a snapshot can be copied into them."""
        return {f"{n}.{name}": t for name, own in self._state.items() for n, t in enumerate(own)}

    def step(self, loss: Tensor, rate: float) -> None:
        torch.autograd.backward(loss)
        with torch.no_grad():
            adamw(
                list(self._parameters),
                [each.grad for each in self._parameters],  # type: ignore[misc]
                self._state["mean"],
                self._state["square"],
                [],
                self._state["step"],
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for parameter in self._parameters:
            parameter.grad = None
