"""How to train. It is apart from the loop so that settings can be read without importing torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """The defaults leave plain Adam at a fixed rate."""

    epochs: float
    batch_size: int
    learning_rate: float
    one_cycle: bool = False
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    flip: bool = False
    shift: int = 0
    scores_train: bool = False  # after each epoch, in place of the mean loss of its steps
