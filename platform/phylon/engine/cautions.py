"""What a user must be told of a run that ended without an error."""

MOST_NAMED = 5


def no_child_judged(limit: str, run: str) -> str:
    return (
        f"The limit on {limit} ended the search before any child was judged, so nothing has "
        f"evolved: the champion is from generation 0. To go on, resume {run} with a higher "
        f"--{limit}."
    )
