"""Whether each configured connector works."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.wording import count, listing
from fabsleuth.knowledge.connectors.settings import Connection, connectors
from fabsleuth.lab import Lab


class Health(BaseModel):
    """`name` is such as "job index". `detail` says what was found, or what is wrong."""

    name: str
    working: bool
    detail: str


def check_all(lab: Lab) -> list[Health]:
    """Ask every configured connector now, side by side, even one that is being left out."""
    configured = [settings for _, settings in connectors(lab) if settings]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda settings: _check(lab, settings), configured))


def _check(lab: Lab, settings: Connection) -> Health:
    from fabsleuth.knowledge.connectors.client import Client
    from fabsleuth.knowledge.connectors.confluence import Wiki
    from fabsleuth.knowledge.connectors.job_system import JobSystem

    checks: dict[str, Callable[[Lab], str]] = {
        "job_index": _job_index,
        "wiki": lambda lab: Wiki(lab).check(),
        "retrieval": _retrieval,
        "job_system": lambda lab: JobSystem(lab).check(),
    }
    Client(lab, settings).forget_outage()
    try:
        return Health(
            name=settings.title, working=True, detail=f"{settings.url}: {checks[settings.table](lab)}."
        )
    except FabsleuthError as error:
        return Health(name=settings.title, working=False, detail=str(error))


def _job_index(lab: Lab) -> str:
    from fabsleuth.knowledge.connectors.job_index import JobIndex

    index = JobIndex(lab)
    total = index.search({"size": 0}).total
    read = [key if key == name else f"{name} as {key}" for key, name in index.columns.items()]
    return f"{count(total, 'job')} in {index.settings.index}; reads {listing(read, 40)}"


def _retrieval(lab: Lab) -> str:
    from fabsleuth.knowledge.connectors.retrieval import Retrieval

    return f"gave {count(len(Retrieval(lab).search('failure analysis', 1)), 'result')} for a test query"
