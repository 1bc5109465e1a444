"""What a tendency study found.

t_n and v_n are the networks' training and validation losses after n epochs, m is the epoch with
the lowest mean validation loss, and rho is Pearson's correlation across the networks.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO

from sqlalchemy.orm import Session

from phylon.interfaces.family import Row
from phylon.store import queries
from phylon.store.models import RunRow

FEWEST_NETWORKS = 4
RESULTS = ("m", "v_m", "rho_t1_v1", "rho_t1_vm", "rho_v1_vm", "low", "high", "suggested_epochs")
PANELS = {
    "train_loss": "mean training loss",
    "valid_loss": "mean validation loss",
    "rho_tn_vn": r"$\rho(t_n, v_n)$",
    "rho_tn_vm": r"$\rho(t_n, v_m)$",
    "rho_vn_vm": r"$\rho(v_n, v_m)$",
}


def report(session: Session, run: RunRow) -> Row:
    """A row for each length that is done, one for each of its epochs, and the suggestion."""
    by_length: dict[int, list[list[Row]]] = defaultdict(list)
    for generation, curve in queries.curves(session, run.id):
        by_length[run.settings["lengths"][generation]].append(curve)
    lengths, epochs = [], []
    for length, curves in by_length.items():
        row, own = analyse(curves, run.settings["enough_correlation"])
        lengths.append({"length": length} | row)
        epochs += [{"length": length} | epoch for epoch in own]
    suggested = [row["suggested_epochs"] for row in lengths if row["suggested_epochs"]]
    return {
        "lengths": lengths,
        "epochs": epochs,
        "enough_correlation": run.settings["enough_correlation"],
        "suggested_epochs": max(suggested, default=None),
    }


def analyse(curves: Sequence[Sequence[Row]], enough: float) -> tuple[Row, list[Row]]:
    finished = [curve for curve in curves if curve]
    counts = {"networks": len(finished), "failed": len(curves) - len(finished)}
    if len(finished) < FEWEST_NETWORKS:
        return counts | dict.fromkeys(RESULTS), []
    by_epoch = list(zip(*finished, strict=True))
    t = [[each["train_loss"] for each in epoch] for epoch in by_epoch]
    v = [[each["valid_loss"] for each in epoch] for epoch in by_epoch]
    v_m = min(v, key=statistics.fmean)
    m = v.index(v_m) + 1
    epochs: list[Row] = [
        {
            "epoch": n,
            "train_loss": statistics.fmean(t_n),
            "valid_loss": statistics.fmean(v_n),
            "rho_tn_vn": _rho(t_n, v_n),
            "rho_tn_vm": _rho(t_n, v_m),
            "rho_vn_vm": _rho(v_n, v_m),
        }
        for n, (t_n, v_n) in enumerate(zip(t, v, strict=True), 1)
    ]
    first = epochs[0]
    too_early = [row["epoch"] for row in epochs[: m - 1] if (row["rho_vn_vm"] or 0) < enough]
    low, high = _interval(first["rho_vn_vm"], len(finished))
    return counts | {
        "m": m,
        "v_m": statistics.fmean(v_m),
        "rho_t1_v1": first["rho_tn_vn"],
        "rho_t1_vm": first["rho_tn_vm"],
        "rho_v1_vm": first["rho_vn_vm"],
        "low": low,
        "high": high,
        "suggested_epochs": max(too_early, default=0) + 1,
    }, epochs


def plot(found: Row) -> bytes:
    """A PNG with a panel for each series, and a line for each length that has a dot at its m."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(11, 6), layout="constrained")
    names = list(PANELS)
    panels = dict(zip([*names[:2], "key", *names[2:]], figure.subplots(2, 3).flat, strict=True))
    for name, title in PANELS.items():
        panel = panels[name]
        for row in (row for row in found["lengths"] if row["m"]):
            own = [each[name] for each in found["epochs"] if each["length"] == row["length"]]
            label = f"{row['length']} genes, {row['networks']} networks; m = {row['m']}"
            panel.plot(range(1, len(own) + 1), own, "o-", markevery=[row["m"] - 1], label=label)
        panel.set(title=title, xlabel="epoch n")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
    for name in names[3:]:
        panels[name].sharey(panels[names[2]])
    panel.autoscale(axis="y")
    panel.axhline(found["enough_correlation"], color="grey", linestyle="--", label="enough")
    panels["key"].axis("off")
    panels["key"].legend(
        *panel.get_legend_handles_labels(), loc="center", frameon=False, title="A dot marks m"
    )
    file = BytesIO()
    figure.savefig(file, format="png", dpi=90)
    return file.getvalue()


def _rho(first: Sequence[float], second: Sequence[float]) -> float | None:
    try:
        return statistics.correlation(first, second)
    except statistics.StatisticsError:  # all the networks have the same loss
        return None


def _interval(rho: float | None, count: int) -> tuple[float | None, float | None]:
    """The 95% interval, by Fisher's transformation."""
    if rho is None or abs(rho) >= 1:
        return rho, rho
    margin = 1.96 / math.sqrt(count - 3)
    return math.tanh(math.atanh(rho) - margin), math.tanh(math.atanh(rho) + margin)
