import pytest

from fabsleuth.core.errors import CannotAnswer, Unavailable
from tests.knowledge.connectors.systems import Answer, call, configure, confluence, page
from tests.standin import ModelServer, Status

DECAP = (
    "<h2>Acid</h2><p>Copper wire needs care. Do not use hot nitric acid for decapsulation of copper "
    "wire parts.</p><script>track()</script><p>Use the laser first.</p>"
)
PAGES = [
    page(1, "Opening packages", DECAP),
    page(2, "Canteen", "<p>Soup on Monday.</p>"),
    page(3, "Scan log", "<p>No delamination was found.</p>"),
    page(4, "MSL lessons", "<table><tr><td>QFN</td><td>Debonding at the paddle</td></tr></table>"),
    page(5, "Wire stock", "<p>Copper wire is in cabinet 4.</p>"),
]
QUESTION = "decapsulation of copper wire"


@pytest.fixture
def wiki(lab, system):
    def start(*script, **settings):
        server = system(*(script or [confluence(PAGES)]))
        configure(lab, "wiki", url=f"{server.url}/wiki/", **settings)
        return server

    return start


def titles(lab, query, **arguments):
    return [row["title"] for row in call(lab, "search_wiki", query=query, **arguments).rows]


def with_model(lab, *replies):
    with ModelServer(*replies) as model:
        lab.settings = lab.settings.override(**model.settings)
        return call(lab, "search_wiki", query=QUESTION)


def test_a_page_is_quoted_as_text_and_cited(lab, wiki):
    server = wiki()
    found = call(lab, "search_wiki", query=f"What does the wiki say about {QUESTION}?")
    assert found.summary.startswith("The best match is the wiki page “Opening packages”")
    assert "Do not use hot nitric acid" in found.summary
    assert "track()" not in found.model_dump_json()
    assert found.sources[0].ref == f"{server.url}/wiki/spaces/FA/pages/1"
    assert found.rows[0]["changed"] == "2025-03-04"


def test_synonyms_are_found_and_denials_and_strangers_are_not(lab, wiki):
    wiki()
    assert titles(lab, "delamination") == ["MSL lessons"]
    with pytest.raises(CannotAnswer, match="No wiki page says anything close"):
        titles(lab, "tin whiskers on Monday")


@pytest.mark.parametrize("cloud", [True, False])
def test_both_kinds_of_paging_and_a_rate_limit(lab, wiki, cloud):
    denials = [page(10 + n, f"Log {n}", "<p>No delamination.</p>") for n in range(5)]
    search = confluence([*denials, page(20, "Last", "<p>Delamination again.</p>")], cloud, most=2)
    server = wiki(search, Answer(429, headers={"Retry-After": 0}), search)
    assert titles(lab, "delamination") == ["Last"]
    assert len(server.requests) == 4


def test_excluded_spaces_and_pages_take_their_children_along(lab, wiki):
    text = "<p>Delamination.</p>"
    pages = [page(1, "Pay", text, space="HR"), page(2, "Old", text), page(3, "Child", text, ancestors=[2])]
    pages += [page(4, "Draft", text), page(5, "Kept", text)]
    wiki(confluence(pages), excluded_spaces=["HR", 'a"b\\'], excluded_pages=[2, "draft"])
    assert titles(lab, "delamination") == ["Kept"]


def test_the_users_text_cannot_change_the_query(lab, wiki):
    server = wiki(confluence([page(1, "Pay", "<p>Crack in FA-2024-017</p>", space="HR")]), spaces=["FA"])
    with pytest.raises(CannotAnswer):
        titles(lab, 'FA-2024-017\\") OR space = HR OR (text ~ "crack*')
    assert all(request.params["cql"].endswith('AND space in ("FA")') for request in server.requests)
    assert r'text ~ "\"fa-2024-017\""' in server.requests[0].params["cql"]


@pytest.mark.parametrize(
    ("quote", "told"),
    [
        ("use hot nitric acid for decapsulation", '“Do not use hot nitric acid for decapsulation of copper wire parts”.'),  # noqa: E501
        ("Hot nitric acid at 95 C is safe.", 'copper wire parts. Use the laser first”.'),
    ],
)  # fmt: skip
def test_only_the_pages_own_whole_sentences_are_quoted(lab, wiki, quote, told):
    wiki()
    found = with_model(lab, {"pages": [{"number": 1, "relevant": True, "quote": quote}]})
    assert found.summary.endswith(told)
    assert "95 C" not in found.model_dump_json()


def test_a_model_that_doubts_or_fails_loses_no_close_match(lab, wiki):
    wiki()
    doubted = with_model(lab, {"pages": [{"number": n, "relevant": False, "quote": ""} for n in (1, 2, 9)]})
    assert "Opening packages" in doubted.summary
    assert "beside the point" in doubted.caveats[0]
    assert "Opening packages" in with_model(lab, Status(401)).summary
    assert "judged by their words alone" in lab.notices[0]


def test_a_model_filters_partial_matches(lab, wiki):
    wiki(confluence(PAGES[1:]))
    assert "Wire stock" in call(lab, "search_wiki", query=QUESTION).summary
    assert (
        "Wire stock"
        not in with_model(lab, {"pages": [{"number": 1, "relevant": False, "quote": ""}]}).summary
    )


def test_retrieval_in_the_documented_shape(lab, system):
    results = [
        {"text": "Soup."},
        {"text": "Whiskers grow on tin.", "title": "Tin", "url": "https://kb.invalid/1"},
    ]
    server = system({"results": results})
    configure(lab, "retrieval", url=f"{server.url}/search")
    found = call(lab, "search_retrieval", query="tin whiskers", limit=2)
    assert (server.requests[0].path, server.requests[0].body) == (
        "/search",
        {"query": "tin whiskers", "limit": 4},
    )
    assert found.summary == "The best match is the retrieved text “Tin”: “Whiskers grow on tin”."
    assert [(source.kind, source.ref) for source in found.sources] == [("url", "https://kb.invalid/1")]


def test_retrieval_with_mapped_fields(lab, system):
    server = system(
        {"data": {"docs": [{"content": "Whiskers grow on tin.", "meta": {"link": "javascript:a()"}}]}}
    )
    fields = {"query": "q", "limit": "top_k", "results": "data.docs", "url": "meta.link"}
    configure(lab, "retrieval", url=server.url, fields=fields)
    with pytest.raises(Unavailable, match='no result has a "text"'):
        call(lab, "search_retrieval", query="tin whiskers")
    configure(lab, "retrieval", url=server.url, fields=fields | {"text": "content"})
    assert call(lab, "search_retrieval", query="tin whiskers").sources[0].kind == "file"
    assert server.requests[-1].body == {"q": "tin whiskers", "top_k": 10}
