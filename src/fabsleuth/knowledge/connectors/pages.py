"""Fetched pages as a finding: the passage of each that answers best, and only in the page's own words."""

import re
from dataclasses import dataclass

from pydantic import BaseModel

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.wording import count, listing, quoted
from fabsleuth.knowledge.connectors import relevance
from fabsleuth.knowledge.document_formats import Section
from fabsleuth.knowledge.documents import cut_passages
from fabsleuth.knowledge.job_wording import shorten
from fabsleuth.knowledge.search import PassageHit, Search
from fabsleuth.lab import Lab
from fabsleuth.models.messages import tokens
from fabsleuth.models.prompts import prompt

ROLE = "reader"
MOST_PASSAGES = 100
_TOLD = 5
_SHORTEST_QUOTE, _LONGEST_QUOTE = 15, 700
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=。)|\n")


@dataclass(frozen=True)
class Page:
    title: str
    url: str
    sections: list[Section]
    changed: str = ""


@dataclass
class _Found:
    """`quote` is the model's choice of sentences, and `doubted` its word that the page is no help."""

    page: Page
    section: str
    hit: PassageHit
    quote: str = ""
    doubted: bool = False

    @property
    def strength(self) -> str:
        return "partial" if self.quote and self.hit.match.strength == "weak" else self.hit.match.strength

    @property
    def name(self) -> str:
        return quoted(shorten(self.page.title or self.page.url, 120) or "untitled")

    @property
    def told(self) -> str:
        return (
            f"{', '.join(filter(None, [self.name, self.section]))}: {quoted(self.quote or self.hit.excerpt)}"
        )


class Opinion(BaseModel):
    number: int
    relevant: bool
    quote: str


class Opinions(BaseModel):
    pages: list[Opinion]


def report(lab: Lab, query: str, pages: list[Page], limit: int, noun: str) -> Finding:
    """Raises CannotAnswer if no page is relevant. `noun` is such as "wiki page"."""
    search = Search()
    found = _best_passages(lab, query, pages, search)[:limit]
    _consult_model(lab, query, found)
    found = [item for item in found if item.strength != "weak"]
    nothing = f"No {noun} says anything close to {quoted(shorten(query, 120))}."
    if not found:
        raise CannotAnswer(nothing)
    # A weak model must not lose a close match, so its doubt leaves out only partial ones.
    close = [item for item in found if item.strength == "close"]
    told = sorted(close, key=lambda item: item.doubted)[:_TOLD] or [i for i in found if not i.doubted][:3]
    quotes = [f"{noun} {item.told}." for item in told]
    opening = (
        f"The best match is the {quotes.pop(0)}"
        if close
        else nothing + " These match only in part." * bool(told)
    )
    caveats = []
    if doubted := [item.name for item in found if item.doubted]:
        caveats.append(f"The model judged these beside the point: {listing(doubted)}.")
    if search.opposite:
        caveats.append(
            f"Left out {count(search.opposite, 'passage')} in which what was asked for is reported as absent."
        )
    return Finding(
        summary="\n\n".join([opening, *(quote[0].upper() + quote[1:] for quote in quotes)]),
        rows=[
            {"title": item.page.title, "url": item.page.url, "location": item.section}
            | ({"changed": item.page.changed} if item.page.changed else {})
            | {"strength": item.strength, "passage": item.hit.passage.passage}
            for item in found
        ],
        sources=[item.hit.passage for item in found],
        caveats=caveats,
    )


def _best_passages(lab: Lab, query: str, pages: list[Page], search: Search) -> list[_Found]:
    places = [
        (number, location, passage)
        for number, page in enumerate(pages)
        for location, passage in [
            (location, passage) for location, text in page.sections for passage in cut_passages(text)
        ][:MOST_PASSAGES]
    ]
    texts = [(f"{pages[number].title}\n{passage}", location) for number, location, passage in places]
    best: dict[int, _Found] = {}
    for place, score, match in relevance.judge(lab, query, texts, search, by_topic=True):
        number, location, passage = places[place]
        page = pages[number]
        # Another system's address becomes a link in our pages, so only a web address counts as one.
        linked = re.match(r"(?i)https?://", page.url)
        source = Source(
            kind="url" if linked else "file",
            ref=page.url or page.title or "untitled",
            location=", ".join(filter(None, [page.title if page.url else "", location])),
            passage=passage,
        )
        best.setdefault(number, _Found(page, location, PassageHit(None, source, score, match)))
    return list(best.values())


def _consult_model(lab: Lab, query: str, found: list[_Found]) -> None:
    chat = lab.chat(ROLE) if found else None
    if chat is None:
        return
    shown = [f"[{at}] {item.name}\n{item.hit.passage.passage}" for at, item in enumerate(found[:10], 1)]
    while len(shown) > 1 and tokens("".join(shown)) > chat.endpoint.window // 2:
        shown.pop()
    text = "\n\n".join([*shown, f"Question: {shorten(query, 1000)}"])
    try:
        opinions = chat.ask(prompt(lab.root, "page_relevance"), text, Opinions).pages
    except Unavailable as error:
        lab.notice(f"Pages were judged by their words alone. {error}")
        return
    for opinion in opinions:
        if 1 <= opinion.number <= len(shown):
            item = found[opinion.number - 1]
            item.doubted = not opinion.relevant
            item.quote = whole_sentences(item.hit.passage.passage, opinion.quote) if opinion.relevant else ""


def whole_sentences(passage: str, quote: str) -> str:
    """The passage's own sentences around a quotation, so that no "not" is cut off. "" if it is not there."""
    pattern = r"\s+".join(map(re.escape, quote.strip(" \"'“”.…").split()))
    at = re.search(pattern, passage, re.IGNORECASE) if len(quote.strip()) >= _SHORTEST_QUOTE else None
    if not at or not pattern:
        return ""
    breaks = [0, *(gap.end() for gap in _SENTENCE_END.finditer(passage)), len(passage)]
    start, end = max(b for b in breaks if b <= at.start()), min(b for b in breaks if b >= at.end())
    return shorten(passage[start:end], _LONGEST_QUOTE)
