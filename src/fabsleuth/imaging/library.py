"""The workspace's own copies of loaded images, and finding the image that a caller names."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.wording import count, listing, unknown
from fabsleuth.lab import Lab
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.sources import add_source, file_digest, loaded_as, loaded_from, remove_source
from fabsleuth.store.tables.inspections import images
from fabsleuth.store.tables.sources import sources

SUFFIXES = frozenset({".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp"})
KIND = "image"


@dataclass(frozen=True)
class ImageFile:
    """`path` is where to read it. `origin` is where it came from, which may tell its lot and machine."""

    path: Path
    origin: Path

    @property
    def name(self) -> str:
        return self.origin.name


def load(lab: Lab, path: Path) -> Loaded:
    """Copy an image in, since machines clear their folders. A changed file replaces the earlier one."""
    from fabsleuth.imaging.reading import count_pages, read_image

    digest = file_digest(path)
    with lab.database.read() as connection:
        earlier = loaded_as(connection, digest, KIND)
    if earlier is None:
        pages = count_pages(path)
        height, width = read_image(path, pages).pixels.shape[:2]
        message = f"{width:,} × {height:,} pixels" + (f", {count(pages, 'page')}" if pages > 1 else "")
        stored_as = f"{digest}{path.suffix.lower()}"
        with whole_file(lab.root / "images" / stored_as) as partial:
            shutil.copyfile(path, partial)
            os.utime(partial, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
        with lab.database.write() as connection:
            if (earlier := loaded_as(connection, digest, KIND)) is None:
                status: LoadStatus = "added"
                for source_id in connection.scalars(loaded_from(path, KIND)).all():
                    remove_source(connection, source_id)
                    status = "replaced"
                source_id = add_source(connection, path, KIND, digest, message)
                connection.execute(images.insert().values(source_id=source_id, stored_as=stored_as))
                return Loaded(path=str(path), kind=KIND, status=status, message=message)
    return Loaded(path=str(path), kind=KIND, status="unchanged", message=f"Already loaded as {earlier}.")


def names(lab: Lab) -> list[str]:
    with lab.database.read() as connection:
        query = sa.select(sources.c.name).where(sources.c.kind == KIND).order_by(sources.c.id)
        return list(dict.fromkeys(connection.scalars(query)))


def image_count(lab: Lab) -> int:
    with lab.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(images)) or 0


def loaded_images(lab: Lab, named: str = "") -> list[ImageFile]:
    """All of them, or those whose names start with `named`, which is in folded case."""
    query = sa.select(sources.c.name, sources.c.path, images.c.stored_as).join_from(images, sources)
    # Databases fold letters each in their own way, but digits narrow the names down in all.
    if digits := re.findall("[0-9]+", named):
        query = query.where(sources.c.name.contains(max(digits, key=len)))
    with lab.database.read() as connection:
        rows = connection.execute(query.order_by(sources.c.id)).all()
    folder = lab.root / "images"
    return [
        ImageFile(folder / stored, Path(path))
        for name, path, stored in rows
        if name.casefold().startswith(named)
    ]


def find_images(lab: Lab, name: str | None) -> list[ImageFile]:
    """The image at a path, those in a folder, the loaded one of that name, or all loaded ones."""
    if name is None:
        if found := loaded_images(lab):
            return found
        raise CannotAnswer("No image is loaded. Name an image file, or load one with `fabsleuth ingest`.")
    if not name.strip():
        raise CannotAnswer("The image has no name. Give a file's path, or the name of a loaded image.")
    given = Path(name).expanduser()
    on_disk = not lab.is_strange_share(given) and os.path.lexists(given)
    # A model may name any loaded image, but only some files.
    if (lab.readable is not None or not on_disk) and (found := _loaded_as(lab, given)):
        return found
    if not on_disk:
        raise CannotAnswer(unknown("image", name, names(lab)))
    path = lab.file(given)
    if not path.is_dir():
        return [ImageFile(path, path)]
    files = [
        ImageFile(lab.file(file), file)
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and (path.is_relative_to(lab.root) or not file.is_relative_to(lab.root))
    ]
    if not files:
        raise CannotAnswer(f"{name} holds no TIFF, PNG, JPEG or BMP file.")
    return files


def find_image(lab: Lab, name: str | None) -> ImageFile:
    found = find_images(lab, name)
    if len(found) > 1:
        raise CannotAnswer(f"Name one image: {listing((image.name for image in found), joiner='or')}.")
    return found[0]


def _loaded_as(lab: Lab, given: Path) -> list[ImageFile]:
    """In any letter case, with or without the suffix, and with as many of its folders as are given."""
    wanted = tuple(part.casefold() for part in given.parts)

    def fits(origin: Path) -> bool:
        return tuple(part.casefold() for part in origin.parts[-len(wanted) :]) == wanted

    named = loaded_images(lab, given.name.casefold())
    found = [image for image in named if fits(image.origin) or fits(image.origin.with_suffix(""))]
    if len(found) > 1:
        choices = listing((Path(*image.origin.parts[-2:]) for image in found), joiner="or")
        raise CannotAnswer(f"Several loaded images are called {given}. Name one: {choices}.")
    return found
