"""An outside retrieval service: POST a query, get passages."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.knowledge.connectors.client import Client, dig
from fabsleuth.knowledge.connectors.pages import Page
from fabsleuth.knowledge.connectors.settings import HasRetrieval, connectors
from fabsleuth.knowledge.document_formats import Section
from fabsleuth.knowledge.query import MOST_CHARACTERS
from fabsleuth.lab import Lab

MOST_TEXT = 50_000


class Retrieval:
    def __init__(self, lab: Lab) -> None:
        settings = connectors(lab).retrieval
        if settings is None:
            raise CannotAnswer(HasRetrieval.missing)
        self.settings = settings
        self.client = Client(lab, settings)

    def search(self, query: str, limit: int) -> list[Page]:
        names = self.settings.fields
        reply = self.client.json(
            self.settings.url, {names.query: query[:MOST_CHARACTERS], names.limit: limit}
        )
        results = reply if isinstance(reply, list) else dig(reply, names.results)
        if not isinstance(results, list):
            raise self.client.odd_reply(
                f'it has no list "{names.results}". See [connectors.retrieval.fields]'
            )
        pages = []
        for result in results[:limit]:
            text = result if isinstance(result, str) else dig(result, names.text)
            if isinstance(text, str):
                title, url = (str(dig(result, path) or "") for path in (names.title, names.url))
                pages.append(Page(title, url, [Section("", text[:MOST_TEXT])]))
        if results and not pages:
            raise self.client.odd_reply(f'no result has a "{names.text}". See [connectors.retrieval.fields]')
        return pages
