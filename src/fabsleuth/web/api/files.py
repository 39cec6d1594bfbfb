"""Files that leave the server: artifacts, images and exports."""

import mimetypes
import re
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from fabsleuth.core.export import WRITERS, RowsForm
from fabsleuth.core.finding import Row
from fabsleuth.imaging import viewing
from fabsleuth.imaging.library import find_image
from fabsleuth.web.access import VIEWER, Opened

_PICTURES = (".png", ".jpg", ".jpeg")

router = APIRouter(prefix="/api", tags=["Files"], dependencies=VIEWER)


def download(name: str, content: bytes) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{quote(name)}"'}
    return Response(content, headers=disposition, media_type=mimetypes.guess_type(name)[0])


def download_rows(name: str, rows: list[Row], form: RowsForm) -> Response:
    return download(f"{name}.{form}", WRITERS[form](rows))


@router.get("/artifacts/{name}")
def get_artifact(workspace: Opened, name: str) -> FileResponse:
    """A file that a tool made, by the last part of its path."""
    path = workspace.lab.artifacts.folder / name
    if not re.fullmatch(r"[\w.-]{1,120}", name) or not path.is_file():
        raise HTTPException(404, f"There is no artifact {name}.")
    return FileResponse(
        path,
        filename=name,
        content_disposition_type="inline" if path.suffix in _PICTURES else "attachment",
        headers={"Cache-Control": "private, max-age=86400"},
    )


@router.get("/images")
def get_image(
    workspace: Opened,
    image: str,
    page: Annotated[int, Query(ge=1)] = 1,
    side: Annotated[int, Query(ge=16, le=viewing.LARGEST_SIDE)] = viewing.LARGEST_SIDE,
    stretched: bool = False,
) -> Response:
    """A loaded image, or one under `[access] folders`, as a JPEG of at most `side` pixels each way."""
    path = find_image(workspace.lab, image).path
    return Response(viewing.preview(path, page, side, stretched=stretched), media_type="image/jpeg")
