"""The keyword index: tantivy, over terms that `knowledge.terms` has already made."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import tantivy
from tantivy import Occur, Query

from fabsleuth.core.errors import Unavailable
from fabsleuth.knowledge.entries import Numbers, is_among
from fabsleuth.knowledge.terms import DENIED, ID

_WRITER_BYTES = 60_000_000
_SMALL_SHARE = 0.05


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_integer_field("entry", indexed=True, fast=True)
    # Ids have a field of their own, which keeps the vocabulary of words small enough to hold in memory.
    for name in ("words", "ids"):
        builder.add_text_field(name, stored=True, tokenizer_name="whitespace", index_option="freq")
    return builder.build()


def _field(term: str) -> str:
    return "ids" if term.lstrip(DENIED).startswith(ID) else "words"


class KeywordIndex:
    """The index as it was when this object was made."""

    def __init__(self, folder: Path) -> None:
        self._schema = _schema()
        # Until the first writer has made the folder's index, an empty one in memory stands for it.
        try:
            exists = folder.is_dir() and tantivy.Index.exists(str(folder))
            index = tantivy.Index(self._schema, str(folder) if exists else None)
            index.config_reader("manual")
        except ValueError as error:
            raise Unavailable(
                f"The search index is damaged. Delete {folder.parent} to rebuild it."
            ) from error
        self._searcher = index.searcher()

    @staticmethod
    def update(folder: Path, remove: Numbers, add: Iterable[Iterable[tuple[int, list[str]]]]) -> None:
        """Remove entries and add batches of (entry, terms). Each batch is searchable once it is in."""
        folder.mkdir(parents=True, exist_ok=True)
        schema = _schema()
        writer = tantivy.Index(schema, str(folder)).writer(_WRITER_BYTES, 1)
        try:
            for number in remove.tolist():
                writer.delete_documents_by_query(Query.term_query(schema, "entry", number))
            for batch in add:
                for number, terms in batch:
                    document = tantivy.Document()
                    document.add_integer("entry", number)
                    document.add_text("words", " ".join([term for term in terms if ID not in term]))
                    document.add_text("ids", " ".join([term for term in terms if ID in term]))
                    writer.add_document(document)
                writer.commit()
            writer.commit()
        finally:
            writer.wait_merging_threads()

    def __len__(self) -> int:
        return self._searcher.num_docs

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """How many entries hold each term that is not an id."""
        return dict(self._searcher.terms_with_prefix("words", ""))

    @cached_property
    def plain_words(self) -> list[str]:
        """The affirmed words that are long enough to be compounds or to be misspelt."""
        return [term for term in self.vocabulary if len(term) >= 6 and term.isalpha()]

    def frequency(self, term: str) -> int:
        return self._searcher.doc_freq("ids", term) if _field(term) == "ids" else self.vocabulary.get(term, 0)

    def entries(self) -> Numbers:
        return self._entries(Query.all_query(), len(self))

    def best(self, weights: Mapping[str, float], among: Numbers, limit: int) -> Numbers:
        """The entries of `among`, which is sorted, with the highest BM25 for these weighted terms."""
        if not weights or not len(among):
            return among[:0]
        query = Query.boolean_query(
            [(Occur.Should, Query.boost_query(self._term(term), weight)) for term, weight in weights.items()]
        )
        share = len(among) / max(len(self), 1)
        # Listing a large set to the index is slow, so its members are first looked for among the best of all.
        if share > _SMALL_SHARE:
            depth = limit if share >= 1 else int(2 * limit / share)
            found = self._entries(query, depth)
            kept = found[is_among(found, among)]
            if len(kept) >= limit // 2 or len(found) < depth:
                return kept[:limit]
        members = Query.const_score_query(Query.term_set_query(self._schema, "entry", among.tolist()), 0)
        return self._entries(Query.boolean_query([(Occur.Must, query), (Occur.Must, members)]), limit)

    def holding_all(self, choices: Iterable[Iterable[Iterable[str]]]) -> Numbers:
        """The entries that, for each item of `choices`, hold all the terms of one of its options."""

        def combine(occur: Occur, queries: Iterable[Query]) -> Query:
            return Query.boolean_query([(occur, query) for query in queries])

        each = [combine(Occur.Should, (combine(Occur.Must, map(self._term, o)) for o in c)) for c in choices]
        return self._entries(combine(Occur.Must, each), len(self))

    def terms_of(self, entries: Numbers) -> dict[int, list[str]]:
        query = Query.term_set_query(self._schema, "entry", entries.tolist())
        addresses = self._addresses(query, len(entries))
        documents = map(self._searcher.doc, addresses)
        terms = (f"{document['words'][0]} {document['ids'][0]}".split() for document in documents)
        return dict(zip(self._numbers(addresses).tolist(), terms, strict=True))

    def _term(self, term: str) -> Query:
        return Query.term_query(self._schema, _field(term), term, "freq")

    def _addresses(self, query: Query, limit: int) -> list[tantivy.DocAddress]:
        return [address for _, address in self._searcher.search(query, max(limit, 1), count=False).hits]

    def _numbers(self, addresses: list[tantivy.DocAddress]) -> Numbers:
        return np.array(self._searcher.fast_field_values("entry", addresses), dtype=np.int64)

    def _entries(self, query: Query, limit: int) -> Numbers:
        return self._numbers(self._addresses(query, limit))
