"""Pages of Confluence Cloud or Data Center, through the content search that both have."""

import re
from collections.abc import Iterator
from typing import Any

import httpx

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.knowledge.connectors.client import Client, dig
from fabsleuth.knowledge.connectors.pages import Page
from fabsleuth.knowledge.connectors.relevance import wanted_words
from fabsleuth.knowledge.connectors.settings import HasWiki, connectors
from fabsleuth.knowledge.document_formats import html_sections
from fabsleuth.lab import Lab

PAGE_SIZE = 25
MOST_REQUESTS = 4
# The query travels in the address, and servers refuse one of over about 8 kB.
MOST_TERMS = 40
MOST_MARKUP = 500_000


class Wiki:
    def __init__(self, lab: Lab) -> None:
        settings = connectors(lab).wiki
        if settings is None:
            raise CannotAnswer(HasWiki.missing)
        self.settings, self._lab = settings, lab
        self.client = Client(lab, settings)

    def search(self, query: str, limit: int) -> list[Page]:
        """Candidates that hold all the words or, while they are too few, any."""
        wanted = wanted_words(self._lab, query)
        groups = [_any_spelling(word.spellings[: MOST_TERMS // len(wanted)]) for word in wanted]
        pages: dict[str, Page] = {}
        for joiner in (" AND ", " OR ")[: len(groups)]:
            for content in self._contents(f"({joiner.join(groups)}) AND {self._within()}"):
                if (key := str(content.get("id"))) not in pages and self._allowed(content):
                    pages[key] = self._page(content)
                if len(pages) >= max(PAGE_SIZE, 2 * limit):
                    return list(pages.values())
        return list(pages.values())

    def check(self) -> str:
        # A site that lets anyone read treats a bad token as no token, and hides the other pages.
        user = self.client.json(self.client.address("rest/api/user/current"))
        anonymous = dig(user, "type") == "anonymous"
        if anonymous and self.settings.key_variable:
            raise Unavailable(f"{self.client.name} does not accept the key in {self.settings.key_variable}.")
        if next(self._contents(self._within(), 1), None) is None:
            raise Unavailable(
                f"{self.client.name} shows no page to this account. Check its rights and spaces."
            )
        return (
            f"searched as {'an anonymous user' if anonymous else dig(user, 'displayName') or 'a known user'}"
        )

    def _within(self) -> str:
        spaces = {"in": self.settings.spaces, "not in": self.settings.excluded_spaces}
        chosen = [f"space {how} ({', '.join(map(_quoted, keys))})" for how, keys in spaces.items() if keys]
        return " AND ".join(["type in (page, blogpost)", *chosen])

    def _contents(self, cql: str, size: int = PAGE_SIZE) -> Iterator[dict[str, Any]]:
        own = {"cql": cql, "limit": size, "expand": "body.view,space,version,ancestors"}
        position: dict[str, str] = {}
        for _ in range(MOST_REQUESTS):
            reply = self.client.json(self.client.address("rest/api/content/search"), params=own | position)
            results = dig(reply, "results")
            if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
                raise self.client.odd_reply("it is not a result of Confluence's search")
            yield from results
            # Cloud pages by cursor and Data Center by start. Only that is taken from the link.
            link = httpx.QueryParams(str(dig(reply, "_links.next")).partition("?")[2])
            if not (position := {key: link[key] for key in ("cursor", "start", "next") if key in link}):
                return

    def _allowed(self, content: dict[str, Any]) -> bool:
        excluded = {str(page).casefold() for page in self.settings.excluded_pages}
        line = [content, *(content.get("ancestors") or [])]
        names = {str(dig(page, key)).casefold() for page in line for key in ("id", "title")}
        space = str(dig(content, "space.key")).casefold()
        return not names & excluded and space not in map(str.casefold, self.settings.excluded_spaces)

    def _page(self, content: dict[str, Any]) -> Page:
        markup = str(dig(content, "body.view.value") or "")[:MOST_MARKUP]
        link = dig(content, "_links.webui") or f"pages/viewpage.action?pageId={content.get('id')}"
        return Page(
            title=str(content.get("title") or ""),
            url=self.client.address(str(link)),
            sections=list(html_sections(markup)),
            changed=str(dig(content, "version.when") or "")[:10],
        )


def _any_spelling(spellings: list[str]) -> str:
    # Inside CQL's string, a phrase's own quotes keep the text search from reading "-" or "/" as syntax.
    terms = [text if text.isalnum() else f'"{text}"' for text in spellings]
    return f"({' OR '.join(f'text ~ {_quoted(term)}' for term in terms)})"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
