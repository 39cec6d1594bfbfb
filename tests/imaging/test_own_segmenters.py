import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from fabsleuth import Workspace
from fabsleuth.core.errors import Unavailable, UsageError
from tests.imaging.drawn import pad_mask, radiograph, save

PAD = {"box": [50, 50, 200, 200]}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields):
    """Protocol buffers by field number, as in onnx.proto, so that the tests need no ONNX writer."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def threshold_model(classes):
    """A 1 × 1 convolution on 256 × 256 RGB: logits that make dark region, grey void and white background."""
    weights = np.repeat(np.float32([400, 0, 200])[:classes, None, None, None] / 3, 3, 1)
    biases = np.float32([-190, 0, -50])[:classes]

    def tensor(name, values):
        return _message(*((1, side) for side in values.shape), (2, 1), (8, name), (9, values.tobytes()))

    def port(name, channels):
        shape = _message(*((1, _message((1, side))) for side in (1, channels, 256, 256)))
        return _message((1, name), (2, _message((1, _message((1, 1), (2, shape))))))

    node = _message((1, b"x"), (1, b"w"), (1, b"b"), (2, b"y"), (4, b"Conv"))
    graph = _message(
        (1, node),
        (2, b"g"),
        (5, tensor(b"w", weights)),
        (5, tensor(b"b", biases)),
        (11, port(b"x", 3)),
        (12, port(b"y", classes)),
    )
    return _message((1, 8), (7, graph), (8, _message((2, 17))))


@contextmanager
def service(status, reply):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/detect", requests
        finally:
            server.shutdown()


def inspect(tmp_path, **settings):
    image = save(tmp_path / "a.png", radiograph(pad_mask((80, 80, 130, 120))))
    with Workspace(tmp_path / "workspace", imaging=settings) as workspace:
        return workspace.tool("inspect_image", image=image)


def test_a_labs_own_onnx_model(tmp_path):
    (model := tmp_path / "own.onnx").write_bytes(threshold_model(3))
    finding = inspect(tmp_path, model=model)
    assert finding.verdicts[0].value == "fail"
    assert finding.rows[0]["void_pct"] == pytest.approx(39, abs=3)


@pytest.mark.parametrize(
    ("content", "message"), [(threshold_model(2), "must give"), (b"?", "cannot be loaded")]
)
def test_an_unfit_model_is_named(tmp_path, content, message):
    (model := tmp_path / "own.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=rf"own\.onnx.*{message}"):
        inspect(tmp_path, model=model)


@pytest.mark.parametrize(
    ("confidence", "share", "verdict"),
    [(0.95, 39, "fail"), (0.6, 39, "review"), (0.3, 0, "review"), (0.05, 0, "pass")],
)
def test_a_detection_service(tmp_path, confidence, share, verdict):
    void = {"polygon": [[80, 80], [209, 80], [209, 199], [80, 199]], "confidence": confidence}
    with service(200, {"regions": [PAD], "voids": [void]}) as (url, requests):
        finding = inspect(tmp_path, service_url=url, service_key="k")
    assert (finding.rows[0]["void_pct"], finding.verdicts[0].value) == (share, verdict)
    ((headers, body),) = requests
    assert (headers["Authorization"], Image.open(io.BytesIO(body)).size) == ("Bearer k", (300, 300))


@pytest.mark.parametrize(
    ("status", "reply", "message"), [(503, {}, "status 503"), (200, {"regions": [PAD]}, "bad reply: voids")]
)
def test_a_failing_service_gives_no_verdict(tmp_path, status, reply, message):
    with service(status, reply) as (url, _), pytest.raises(Unavailable, match=message):
        inspect(tmp_path, service_url=url)
