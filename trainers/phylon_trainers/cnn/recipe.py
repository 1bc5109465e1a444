"""How to train. It is apart from the loop so that settings can be read without importing torch."""

from dataclasses import dataclass, replace
from typing import Self

from phylon.genomes.blocks.genome import TrainingFactors
from phylon.interfaces.schedule import Schedule

SHORT_STEPS = 500  # `muon_rate` is for a training of up to this many
SCORING_SHARE = 1 / 3  # a forward pass, of the arithmetic of a training step


@dataclass(frozen=True)
class Recipe:
    """The defaults leave plain Adam at a fixed rate."""

    epochs: float
    batch_size: int
    learning_rate: float
    one_cycle: bool = False
    warm_up: float = 0.2  # the share of that cycle in which the rate rises
    part: tuple[float, float] = (0.0, 1.0)  # where in that cycle it begins and ends
    muon_rate: float = 0.0  # above 0, Muon and not Adam updates the convolutions
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    flip: bool = False
    mirror_average: bool = False  # the trained network also answers for each image's mirror image
    shift: int = 0
    shards: int = 1  # the parts of a batch, each with its own statistics in batch norm
    scores_train: bool = False  # after each epoch, in place of the mean loss of its steps
    give_up_above: float | None = None  # the `early_loss` past which a candidate is stopped
    schedule: Schedule | None = None  # in place of `epochs`, which is then only the first decision

    def scaled(self, factors: TrainingFactors) -> Self:
        return replace(
            self,
            batch_size=max(2, round(factors.batch_size * self.batch_size)),
            learning_rate=factors.learning_rate * self.learning_rate,
            muon_rate=factors.learning_rate * self.muon_rate,
        )

    def as_part(self, part: tuple[float, float], epochs: float, images: int) -> Self:
        whole = self.lasting(epochs / (part[1] - part[0]), images)
        return replace(whole, epochs=epochs, part=part)

    def lasting(self, epochs: float, images: int, earlier: float = 0.0) -> Self:
        """Small turns add up like a random walk, so a longer training takes smaller ones.

        After `earlier` epochs, its rates are those of the end of one training of both lengths.
        """
        total = earlier + epochs
        left, turn = epochs / total, min(1.0, SHORT_STEPS * self.batch_size / total / images) ** 0.4
        return replace(
            self,
            epochs=epochs,
            learning_rate=left * self.learning_rate,
            muon_rate=left * turn * self.muon_rate,
        )
