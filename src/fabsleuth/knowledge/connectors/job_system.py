"""A job's images from the job system's HTTP API."""

import io
from pathlib import PurePosixPath
from urllib.parse import quote, unquote, urljoin, urlsplit

import PIL.Image

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Artifact
from fabsleuth.knowledge.connectors.client import Client, Rejected, dig
from fabsleuth.knowledge.connectors.settings import HasJobSystem, connectors
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.jobs import Image
from fabsleuth.lab import Lab

MOST_IMAGE_BYTES = 200_000_000
_SUFFIXES = {"PNG": "png", "JPEG": "jpg", "TIFF": "tif", "BMP": "bmp"}


class JobSystem:
    def __init__(self, lab: Lab) -> None:
        settings = connectors(lab).job_system
        if settings is None:
            raise CannotAnswer(HasJobSystem.missing)
        self.settings, self._lab = settings, lab
        self.client = Client(lab, settings)

    def images(self, job: str) -> list[Image] | None:
        """The job's images by address, or None if the system has no such job."""
        if not id_key(job):
            return None
        names = self.settings.fields
        url = self.client.address(self.settings.images_path.replace("{job}", quote(job, safe="")))
        try:
            reply = self.client.json(url)
        except Rejected as error:
            if error.status == 404:
                return None
            raise
        items = reply if isinstance(reply, list) else dig(reply, names.images)
        if not isinstance(items, list):
            raise self.client.odd_reply(
                f'it has no list "{names.images}". See [connectors.job_system.fields]'
            )
        found = []
        for item in items:
            link, label = dig(item, names.url), dig(item, names.label) or ""
            if link and isinstance(link, str):
                text = ", ".join(map(str, label)) if isinstance(label, list) else str(label)
                found.append(Image(path=urljoin(url, link), label=text))
        if items and not found:
            raise self.client.odd_reply(f'no image has a "{names.url}". See [connectors.job_system.fields]')
        return found

    def save(self, job: str, image: Image) -> Artifact:
        """Copy an image into the workspace. Its content says what kind it is, and never its name."""
        content = self.client.fetch(image.path, most_bytes=MOST_IMAGE_BYTES)
        try:
            with PIL.Image.open(io.BytesIO(content), formats=list(_SUFFIXES)) as opened:
                suffix = _SUFFIXES.get(opened.format or "", "jpg")
        except (OSError, PIL.Image.DecompressionBombError):
            raise self.client.odd_reply("it is not a PNG, JPEG, TIFF or BMP image of a usable size") from None
        stem = PurePosixPath(unquote(urlsplit(image.path).path)).stem
        return self._lab.artifacts.save(f"{job}-{stem}.{suffix}", content, "image", image.label)

    def check(self) -> str:
        """Asking after a job that does not exist tests the address and the key."""
        self.images("fabsleuth-doctor")
        return "answers"
