"""Train the wafer pattern classifier on WM-811K (Wu, Jang and Chen, IEEE TSM 2015).

Needs torch, onnx and onnxscript; `train` wants a GPU.

    python training/wafer_patterns.py train lots RUNS        # holds out blocks of lots
    python training/wafer_patterns.py train products RUNS    # holds out products
    python training/wafer_patterns.py train all RUNS         # the weights that ship
    python training/wafer_patterns.py export RUNS            # calibrates, scores and writes the ONNX file

The two held-out runs each keep a validation part, on which `export` calibrates, and a test part,
which it only scores.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from wafer_drawings import draw

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data" / "wafers" / "wm811k.npz"
MODEL = ROOT / "src" / "fabsleuth" / "testdata" / "spatial" / "patterns.onnx"
SIDE = 128
# A map below this confidence is judged in four turns.
SURE = 0.9
TRAIN, VALIDATION, TEST = range(3)
# Ten lots of 25 wafers.
BLOCK = 250
# The data holds a quarter of the published set's `none` maps.
CLASS_WEIGHTS = np.array([1, 1, 1, 1, 1, 1, 1, 1, 4])
DRAWN_SHARE = 0.12


def split(data: dict[str, np.ndarray], held_out: str) -> np.ndarray:
    """TRAIN, VALIDATION or TEST for each map: 7, 1 and 2 in every ten blocks of lots, or products."""
    if held_out == "all":
        return np.full(len(data["labels"]), TRAIN)
    if held_out == "lots":
        group = data["order"] // BLOCK
    else:
        _, product, sizes = np.unique(data["product"], return_inverse=True, return_counts=True)
        group = np.argsort(np.argsort(-sizes, kind="stable"))[product]
    return np.array([0, 0, 0, 0, 2, 0, 1, 0, 2, 0])[group % 10]


class Maps:
    """Maps of any size on the device, sampled to SIDE × SIDE as the package samples them."""

    def __init__(self, maps: list[np.ndarray], device: str) -> None:
        boxes = [(np.flatnonzero(m.any(1)), np.flatnonzero(m.any(0))) for m in maps]
        maps = [m[r[0] : r[-1] + 1, c[0] : c[-1] + 1] for m, (r, c) in zip(maps, boxes, strict=True)]
        self.flat = torch.from_numpy(np.concatenate([m.ravel() for m in maps])).to(device)
        self.shapes = torch.tensor([m.shape for m in maps], device=device)
        self.starts = (self.shapes.prod(1).cumsum(0) - self.shapes.prod(1)).int()
        self.pixels = (torch.arange(SIDE, device=device) + 0.5) / SIDE

    def sample(self, index: Tensor, augment: bool) -> Tensor:
        def uniform(low: float, high: float) -> Tensor:
            return torch.rand(len(index), 1, 1, device=index.device) * (high - low) + low

        height, width = self.shapes[index].T[:, :, None, None].int()
        # Half the maps are turned by any angle and laid on another grid, so that a product's
        # geometry stops predicting its label.
        regrid = (uniform(0, 1) < 0.5) & augment
        scale = torch.where(height > 40, uniform(0.55, 1.15), uniform(0.85, 1.25))
        rows = torch.where(regrid, (height * scale * uniform(0.9, 1.1)).round(), height)
        columns = torch.where(regrid, (width * scale * uniform(0.9, 1.1)).round(), width)
        row, column = (self.pixels[:, None] * rows).floor(), (self.pixels * columns).floor()
        y, x = (row + 0.5) / rows - 0.5, (column + 0.5) / columns - 0.5
        angle = uniform(-np.pi / 4, np.pi / 4) * regrid
        from_row = ((y * angle.cos() + 0.5) * height + x * angle.sin() * height).floor_().int()
        from_column = ((x * angle.cos() + 0.5) * width - y * angle.sin() * width).floor_().int()
        inside = (from_row >= 0) & (from_row < height) & (from_column >= 0) & (from_column < width)
        maps = self.flat[(self.starts[index, None, None] + from_row * width + from_column) * inside] * inside
        if not augment:
            return maps
        die = (row * columns + column).long().flatten(1) % SIDE**2
        chance = torch.rand(die.shape, device=die.device).gather(1, die).view_as(maps)
        flip = (maps == 2) & (chance < uniform(-0.12, 0.12)) | (maps == 1) & (chance < uniform(-0.03, 0.025))
        maps = torch.where(flip, 3 - maps, maps)
        for view in (lambda m: m.flip(1), lambda m: m.flip(2), lambda m: m.mT):
            maps = torch.where(uniform(0, 1) < 0.5, view(maps), maps)
        return maps


def convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = convolution(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


class Network(nn.Module):
    """Stages of (width, residual layers), each at half the resolution of the one before."""

    def __init__(self, stages: list[tuple[int, int]]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 2
        for width, depth in stages:
            layers += [convolution(inputs, width, 2, 6 if inputs == 2 else 3), nn.ReLU()]
            layers += [Residual(width) for _ in range(depth)]
            inputs = width
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(0.15), nn.Linear(2 * inputs, len(CLASS_WEIGHTS)))

    def forward(self, maps: Tensor) -> Tensor:
        codes = maps[:, None].float()
        on_wafer = codes.clamp(max=1)
        planes = torch.cat([functional.avg_pool2d(plane, 2) for plane in (on_wafer, codes - on_wafer)], 1)
        features = self.body(planes.contiguous(memory_format=torch.channels_last) if maps.is_cuda else planes)
        return self.head(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1))


STUDENT = [(32, 1), (48, 2), (64, 3), (96, 2)]
TEACHER = [(64, 2), (128, 3), (192, 3), (256, 2)]


def train(data: dict[str, np.ndarray], held_out: str, runs: Path, seconds: float, batch: int) -> None:
    """Train a large teacher and the small student side by side, the student on the teacher's beliefs."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    rng = np.random.default_rng(0)
    part = split(data, held_out)
    flats = np.split(data["flat"], data["shapes"].prod(1).cumsum()[:-1])
    real = [flat.reshape(shape) for flat, shape in zip(flats, data["shapes"], strict=True)]
    drawn = rng.choice(9, 50 * batch, p=np.array([2, 1, 2, 2, 2, 0.5, 1, 2, 9.5]) / 22)
    maps = Maps(real + [draw(data["class_names"][label], rng) for label in drawn], device)
    labels = torch.tensor(np.concatenate([data["labels"], drawn]), device=device).long()

    # Classes are drawn by the square root of their share, which calibration later undoes.
    counts = np.bincount(data["labels"][part == TRAIN])
    chance = (part == TRAIN) * np.sqrt(CLASS_WEIGHTS / counts)[data["labels"]]
    chance = np.append(chance / chance.sum() * (1 - DRAWN_SHARE), [DRAWN_SHARE / len(drawn)] * len(drawn))
    cumulative = torch.tensor(chance.cumsum()[:-1], device=device)

    both = nn.ModuleList([Network(STUDENT), Network(TEACHER)]).to(device, memory_format=torch.channels_last)
    average = AveragedModel(both, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    optimiser = torch.optim.AdamW(both.parameters(), weight_decay=0.1, fused=True)
    start, step = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 200, (1 + np.cos(np.pi * done)) / 2)
        index = torch.searchsorted(cumulative, torch.rand(batch, device=device, dtype=torch.float64))
        images, truth = maps.sample(index, augment=True), labels[index]
        with torch.autocast(device, torch.bfloat16):
            student, teacher = (network(images).float() for network in both)
        loss = (
            functional.cross_entropy(teacher, truth, label_smoothing=0.01)
            + 0.3 * functional.cross_entropy(student, truth)
            + 0.7 * 4 * functional.cross_entropy(student / 2, (teacher.detach() / 2).softmax(1))
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 4 == 0:
            average.update_parameters(both)
        if step % 1000 == 0:
            print(f"{held_out}: step {step}, {done:.0%}, loss {loss.item():.3f}", flush=True)
        step += 1

    network = average.module[0].eval()
    held = torch.tensor(np.flatnonzero(part != TRAIN), device=device)
    with torch.no_grad():
        logits = [all_views(network, maps.sample(piece, False)) for piece in held.split(batch) if len(piece)]
    torch.save({"weights": network.state_dict(), "held": held, "logits": logits}, runs / f"{held_out}.pt")


def all_views(network: nn.Module, maps: Tensor) -> Tensor:
    """Logits of shape (maps, four turns, classes)."""
    return torch.stack([network(maps.rot90(turns, (1, 2))) for turns in range(4)], 1)


class Calibration(nn.Module):
    """Rescales logits and gives back the published class mix that sampling flattened."""

    def __init__(self, labels: np.ndarray) -> None:
        super().__init__()
        mix = np.bincount(labels) * CLASS_WEIGHTS
        self.register_buffer("prior", torch.tensor(np.log(mix / mix.sum()), dtype=torch.float32))
        self.factors = nn.Parameter(torch.tensor([1.0, 0.5]))

    def forward(self, logits: Tensor) -> Tensor:
        return logits * self.factors[0] + self.prior * self.factors[1]

    def fit(self, logits: Tensor, labels: Tensor) -> None:
        optimiser = torch.optim.LBFGS(self.parameters(), max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = functional.cross_entropy(self(logits), labels, torch.tensor(CLASS_WEIGHTS).float())
            value.backward()
            return value

        optimiser.step(loss)
        self.requires_grad_(False)


def macro_f1(labels: np.ndarray, guesses: np.ndarray) -> float:
    table = np.bincount(labels * 9 + guesses, CLASS_WEIGHTS[labels], 81).reshape(9, 9)
    seen = table.sum(0) + table.sum(1)
    return float(np.mean(2 * table.diagonal()[seen > 0] / seen[seen > 0]))


def report(name: str, views: Tensor, labels: np.ndarray, groups: np.ndarray) -> None:
    """Score calibrated logits as the package uses them, with an interval from resampled groups."""
    sure = views[:, 0].softmax(1).amax(1, keepdim=True) >= SURE
    beliefs = torch.where(sure, views[:, 0], views.mean(1)).softmax(1).numpy()
    guesses, confidence, weights = beliefs.argmax(1), beliefs.max(1), CLASS_WEIGHTS[labels]
    gaps = np.bincount((confidence * 9.999).astype(int), weights * (confidence - (guesses == labels)))
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    draws = np.random.default_rng(0).integers(len(members), size=(500, len(members)))
    picks = (np.concatenate([members[i] for i in row]) for row in draws)
    low, high = np.percentile([macro_f1(labels[pick], guesses[pick]) for pick in picks], [5, 95])
    print(
        f"{name}: {len(labels):,} maps, macro-F1 {macro_f1(labels, guesses):.3f} ({low:.3f} to {high:.3f}), "
        f"accuracy {np.average(guesses == labels, weights=weights):.3f}, "
        f"calibration error {abs(gaps).sum() / weights.sum():.4f}"
    )


def export(data: dict[str, np.ndarray], runs: Path) -> None:
    calibration = Calibration(data["labels"])
    for held_out, groups in (("lots", data["order"] // BLOCK), ("products", data["product"])):
        run = torch.load(runs / f"{held_out}.pt", map_location="cpu")
        held, logits = run["held"].numpy(), torch.cat(run["logits"])
        part, labels = split(data, held_out)[held], data["labels"][held].astype(int)
        if held_out == "lots":
            calibration.fit(logits[part == VALIDATION].mean(1), torch.tensor(labels[part == VALIDATION]))
        for name, chosen in (("validation", part == VALIDATION), ("test", part == TEST)):
            views = calibration(logits[chosen])
            report(f"unseen {held_out}, {name}", views, labels[chosen], groups[held][chosen])
    network = Network(STUDENT)
    network.load_state_dict(torch.load(runs / "all.pt", map_location="cpu")["weights"])
    program = torch.onnx.export(
        nn.Sequential(network, calibration).eval(),
        (torch.zeros(2, SIDE, SIDE, dtype=torch.uint8),),
        input_names=["maps"],
        output_names=["logits"],
        dynamic_shapes=[{0: torch.export.Dim("maps")}],
        verbose=False,
    )
    # The exporter notes each node's source path.
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(MODEL, external_data=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train")
    training.add_argument("held_out", choices=["lots", "products", "all"])
    training.add_argument("runs", type=Path)
    training.add_argument("--seconds", type=float, default=285)
    training.add_argument("--batch", type=int, default=512)
    commands.add_parser("export").add_argument("runs", type=Path)
    options = parser.parse_args()
    data = dict(np.load(options.data))
    if options.command == "train":
        options.runs.mkdir(parents=True, exist_ok=True)
        train(data, options.held_out, options.runs, options.seconds, options.batch)
    else:
        export(data, options.runs)


if __name__ == "__main__":
    main()
