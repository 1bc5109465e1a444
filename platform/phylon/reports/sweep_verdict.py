"""What a sweep has found, in the sentences that the terminal, the report and MLflow share."""

from phylon.interfaces.family import Row
from phylon.interfaces.progress import significant
from phylon.reports.page import shown
from phylon.utils.names import first_few


def settings_of(trial: Row) -> str:
    pairs = trial["settings"].items()
    return ", ".join(f"{name} = {'auto' if own is None else shown(own)}" for name, own in pairs)


def sentences(summary: Row) -> list[str]:
    if not (best := summary["best"]):
        return []
    metric, trial = summary["metric"], summary["trials"][0]
    settings = settings_of(trial)
    first = f"Best: trial {best['trial']}{settings and f' ({settings})'}, with a validation "
    first += f"{metric} of {significant(trial['mean'])}"
    if best["margin"] is not None:
        first += f", {best['margin']:.2g} ahead of trial {summary['trials'][1]['trial']}"
    test = (
        "" if best["test"] is None else f" Its mean test {metric} is {significant(best['test'])}."
    )
    found = [f"{first}.", f"Its best run is {best['run']}.{test}"]
    if len(summary["seeds"]) == 1:
        found.append("With one seed, the order may be luck. For error bars, add seeds = [0, 1, 2].")
    elif others := best["within_noise"]:
        names = f"trial{'s' * (len(others) > 1)} {first_few([*map(str, others)])}"
        found.append(
            f"It is within the noise of {names}, so it is not shown to be the best. More seeds "
            "may tell them apart."
        )
    return found + [f"Warning for that run: {each}" for each in best["warnings"]]


def importance(summary: Row) -> tuple[str, dict[str, float]]:
    """With its title. There is none where the seeds show that the order may be noise."""
    if len(summary["seeds"]) == 1:
        return "Importance, which may be noise", summary["importance"]
    is_noise = summary["best"] and summary["best"]["within_noise"]
    return "Importance", {} if is_noise else summary["importance"]
