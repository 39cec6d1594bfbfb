"""`[connectors.*]`, and the needs that they meet."""

from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from fabsleuth.core.settings import FILE_NAME, Section
from fabsleuth.core.tool import Need
from fabsleuth.lab import Lab


class Connection(Section):
    """How to reach a system.

    Attributes:
        key_variable: The environment variable that holds the token, or with `user` the password.
        key_header: Where the token goes. In `Authorization` it follows `key_scheme`.
        ca_file: The lab's own certificate authority, in PEM form.
        timeout: Seconds for one request, its retries included.
    """

    table: ClassVar[str]
    title: ClassVar[str]

    url: str
    user: str | None = None
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    key_header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    key_scheme: str = Field("Bearer", pattern=r"^[A-Za-z]+$")
    ca_file: Path | None = None
    timeout: float = Field(15, gt=0, le=600)

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("must hold no password and no ?query. Use user and key_variable")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be like https://host/path")
        return parts.geturl()


class JobIndexSettings(Connection):
    """An Elasticsearch or OpenSearch index with one document a job.

    Attributes:
        index: An index, alias or pattern.
        fields: The index's field for each field of a job whose name is not a usual one.
        notes: What the lab has to say of each of the index's fields, for the model that writes queries.
    """

    table = "job_index"
    title = "job index"

    index: str = Field(pattern=r'^[^\s/\\?"<>|#._][^\s/\\?"<>|#]*$')
    key_scheme: str = Field("ApiKey", pattern=r"^[A-Za-z]+$")
    fields: dict[str, str] = {}
    notes: dict[str, str] = {}


class WikiSettings(Connection):
    """Confluence. An excluded page is named by its id or title, and takes the pages below it along."""

    table = "wiki"
    title = "wiki"

    spaces: list[str] = []
    excluded_spaces: list[str] = []
    excluded_pages: list[str | int] = []


class RetrievalFields(Section):
    """The request's keys, and dotted paths into the reply."""

    query: str = "query"
    limit: str = "limit"
    results: str = "results"
    text: str = "text"
    title: str = "title"
    url: str = "url"


class RetrievalSettings(Connection):
    table = "retrieval"
    title = "retrieval service"

    fields: RetrievalFields = RetrievalFields()


class ImageFields(Section):
    """Dotted paths into the reply."""

    images: str = "images"
    url: str = "url"
    label: str = "label"


class JobSystemSettings(Connection):
    """The job system's HTTP API. `images_path` leads from `url` to the list of a job's images."""

    table = "job_system"
    title = "job system"

    images_path: str = Field("jobs/{job}/images", pattern=r"\{job\}")
    fields: ImageFields = ImageFields()


class Connectors(Section):
    job_index: JobIndexSettings | None = None
    wiki: WikiSettings | None = None
    retrieval: RetrievalSettings | None = None
    job_system: JobSystemSettings | None = None


def connectors(lab: Lab) -> Connectors:
    return lab.settings.section("connectors", Connectors)


def _configured(kind: type[Connection]) -> Need:
    return Need(
        lambda lab: kind.table in lab.settings.connectors,
        f"No {kind.title} is configured. Add [connectors.{kind.table}] to {FILE_NAME}.",
    )


HasJobIndex = _configured(JobIndexSettings)
HasWiki = _configured(WikiSettings)
HasRetrieval = _configured(RetrievalSettings)
HasJobSystem = _configured(JobSystemSettings)
