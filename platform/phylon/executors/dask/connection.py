"""From what a user gives as a cluster to a Dask client."""

import queue
import threading
from typing import Any

from distributed import Client

from phylon.errors import InputError, first_line

CONNECT_SECONDS = 15.0


def connect(given: Any) -> Any:
    if isinstance(given, Client):
        return given
    address = getattr(given, "scheduler_address", None)
    if isinstance(given, str) and given.strip().rpartition(":")[2].isdigit():
        given = address = given.strip()
    if address is None:
        raise InputError(
            "Bad cluster: expected the address of a Dask scheduler, as in tcp://host:8786, or "
            f"from Python a Dask client or cluster. Found {given!r}."
        )
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            answers.put(Client(given, timeout=CONNECT_SECONDS, set_as_default=False, name="phylon"))
        except Exception as error:
            answers.put(error)

    # Dask waits for ever on a port that accepts and says nothing, as its own dashboard's does.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        answer = answers.get(timeout=CONNECT_SECONDS + 1)
    except queue.Empty:
        answer = TimeoutError("what listens there does not answer as one")
    if isinstance(answer, Exception):
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {first_line(answer)}. `dask scheduler` "
            "prints its address when it starts."
        )
    return answer
