"""What `early_stop` saves, and what it does to the ranking.

    python benchmarks/early_stop.py DATA

Random search draws the same genomes whatever their fitness. So a run that stops none tells where
those that the other stopped would have come. Generation 0 has no bar, and is left out.
"""

import argparse
from tempfile import TemporaryDirectory

import pandas as pd
from common import show

import phylon

SETTINGS = {"strategy": "random", "population": 16, "generations": 3, "image_size": 16}
CANDIDATES = """
    SELECT genome, status, fitness, seconds, json_extract(metrics, '$.early_loss') AS early_loss
    FROM evaluations WHERE genome NOT IN (SELECT genome FROM individuals WHERE born = 0)"""


def candidates(data: str, seed: int, share: float) -> pd.DataFrame:
    with TemporaryDirectory() as workspace:
        options = {"seed": seed, "early_stop": share, "final_epochs": 0, "mlflow": False}
        phylon.evolve(data, workspace=workspace, **SETTINGS, **options)
        return pd.DataFrame(phylon.Workspace(workspace).sql(CANDIDATES)).set_index("genome")


def compare(data: str, seed: int, share: float) -> dict[str, object]:
    whole, cut = candidates(data, seed, 0), candidates(data, seed, share)
    places = whole.fitness.rank(ascending=False)[cut.index[cut.status == "pruned"]]
    return {
        "seed": seed,
        "stopped": f"{len(places)} of {len(whole)}",
        "best place among those": f"{places.min():.0f}",
        "rank correlation": f"{whole.fitness.corr(-whole.early_loss, 'spearman'):.2f}",
        "training time": f"{cut.seconds.sum() / whole.seconds.sum():.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--share", type=float, default=0.5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    show([compare(given.data, seed, given.share) for seed in given.seeds])


if __name__ == "__main__":
    main()
