"""Train the void segmenter on simulated images, and export it to ONNX.

    python training/void_segmenter.py train weights.pt --seconds 600 [--resume earlier.pt]
    python training/void_segmenter.py export weights.pt src/fabsleuth/imaging/voids.onnx

Needs torch and onnx, and for training a GPU with about 16 cores to draw the scenes. No real image is used.
"""

import argparse
import math
import os
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from void_simulator import training_scene

SIZE, BATCH, POOL = 384, 32, 40_000
WIDTHS = (32, 64, 80, 112, 128)
KINDS = ("xray", "inverted", "acoustic", "other")
XRAY, INVERTED, ACOUSTIC, OTHER = range(4)


def convolution(inputs, outputs, kernel=3, stride=1, dilation=1):
    padding = dilation * (kernel - 1) // 2
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, width, dilation=1):
        super().__init__()
        self.body = nn.Sequential(convolution(width, width), convolution(width, width, dilation=dilation)[:2])

    def forward(self, x):
        return F.relu(x + self.body(x))


class Segmenter(nn.Module):
    """A U-Net that works at half resolution and sees the whole image at its lowest level.

    It gives four maps (joint, void in solder, moulded package, void in mould) and the kind of image.
    """

    def __init__(self):
        super().__init__()
        a, b, c, d, e = WIDTHS
        self.down = nn.ModuleList(
            [
                nn.Sequential(convolution(1, a, 6, 2), convolution(a, a)),
                nn.Sequential(convolution(a, b, stride=2), Residual(b)),
                nn.Sequential(convolution(b, c, stride=2), Residual(c), Residual(c)),
                nn.Sequential(convolution(c, d, stride=2), Residual(d), Residual(d, 2)),
                nn.Sequential(convolution(d, e, stride=2), Residual(e, 2), Residual(e, 3)),
            ]
        )
        self.context = nn.Sequential(nn.Linear(2 * e, e), nn.ReLU())
        self.kind, self.broadcast = nn.Linear(e, len(KINDS)), nn.Linear(e, e)
        self.narrow = nn.ModuleList(convolution(i, o, 1) for i, o in ((e, d), (d, c), (c, b), (b, a)))
        self.up = nn.ModuleList([Residual(d), Residual(c), Residual(b), convolution(a, a)])
        self.maps = nn.Sequential(nn.Conv2d(a, 16, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, image):
        x, skips = image * 4 - 2, []
        for stage in self.down:
            skips.append(x := stage(x))
        context = self.context(torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1))
        x = skips.pop() + self.broadcast(context)[..., None, None]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            x = up(F.interpolate(narrow(x), scale_factor=2.0) + skips.pop())
        return self.maps(x), self.kind(context)


class Scenes(torch.utils.data.IterableDataset):
    def __iter__(self):
        rng = np.random.default_rng(torch.utils.data.get_worker_info().seed)
        while True:
            scene = training_scene(rng, SIZE)
            yield np.stack([scene.image, scene.region, scene.void]).astype(np.uint8), KINDS.index(scene.kind)


def augment(planes, kinds, rng):
    """Scenes are dearer to draw than to learn from, so each is seen several times, differently."""
    height = int(rng.choice([SIZE, SIZE, SIZE, 288, 192]))
    top = int(np.clip(rng.normal((SIZE - height) / 2, 40), 0, SIZE - height))
    planes = planes.transpose(2, 3) if rng.random() < 0.5 else planes
    planes = planes[:, :, top : top + height].flip([axis for axis in (2, 3) if rng.random() < 0.5])
    planes = planes.transpose(2, 3) if rng.random() < 0.5 else planes
    chance = torch.rand(4, len(kinds), 1, 1, 1, device=planes.device)
    image = (planes[:, :1] / 255) ** torch.exp(chance[0] * 0.7 - 0.35)
    image = image + torch.sin(image * 2 * math.pi) * (chance[1] - 0.5) * 0.14
    image = image + torch.randn_like(image) * chance[2] ** 4 * 0.03
    invert = (chance[3].flatten() < 0.14) & (kinds == XRAY)
    image = torch.where(invert[:, None, None, None], 1 - image, image).clamp(0, 1)
    return image, planes[:, 1:].float(), torch.where(invert, INVERTED, kinds)


def loss_of(maps, guessed, truth, kinds):
    acoustic = (kinds == ACOUSTIC)[:, None, None, None]
    logits = torch.where(acoustic, maps[:, 2:], maps[:, :2]).float()
    entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean((2, 3))
    chance = logits.sigmoid()
    dice = 1 - (2 * (chance * truth).sum((2, 3)) + 30) / ((chance + truth).sum((2, 3)) + 30)
    each = entropy[:, 0] + 3 * entropy[:, 1] + 0.4 * dice[:, 0] + 0.7 * dice[:, 1]
    kind = F.cross_entropy(guessed.float(), kinds, label_smoothing=0.02)
    return (each * ((kinds == XRAY) | (kinds == ACOUSTIC))).mean() + 0.25 * kind


def train(path, seconds, resume, rate):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    start, rng = time.monotonic(), np.random.default_rng()
    workers = min(14, os.cpu_count())
    loader = torch.utils.data.DataLoader(Scenes(), BATCH, num_workers=workers, in_order=False)
    fresh, filled = iter(loader), 0
    model = Segmenter().to(device, memory_format=torch.channels_last)
    if resume:
        model.load_state_dict(torch.load(resume, map_location=device))
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    pool = torch.empty(POOL, 3, SIZE, SIZE, dtype=torch.uint8, device=device)
    pool_kinds = torch.empty(POOL, dtype=torch.long, device=device)
    step = 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        if step % 5 == 0 or filled < 20 * BATCH * (device == "cuda"):
            planes, kinds = next(fresh)
            slots = slice(filled % POOL, filled % POOL + BATCH)
            pool[slots], pool_kinds[slots] = planes.to(device), kinds.to(device)
            filled += BATCH
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 150, 1, 1.6 * (1 - done))
        chosen = torch.randint(min(filled, POOL), (BATCH,), device=device)
        image, truth, kinds = augment(pool[chosen], pool_kinds[chosen], rng)
        with torch.autocast(device, torch.bfloat16):
            maps, guessed = model(image.contiguous(memory_format=torch.channels_last))
        loss = loss_of(maps, guessed, truth, kinds)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        if step % 500 == 0:
            print(
                f"{done * seconds:4.0f} s, step {step}, {filled} scenes, loss {loss.item():.3f}", flush=True
            )
        step += 1
    torch.save(model.state_dict(), path)


class Probabilities(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        maps, kind = self.model(image)
        return maps.sigmoid(), kind.softmax(1)


def export(path, target):
    import onnx

    model = Segmenter()
    model.load_state_dict(torch.load(path, map_location="cpu"))
    axes = {2: "height", 3: "width"}
    torch.onnx.export(
        Probabilities(model).eval(),
        (torch.zeros(1, 1, SIZE, SIZE),),
        target,
        input_names=["image"],
        output_names=["maps", "kind"],
        dynamic_axes={"image": axes, "maps": axes},
        opset_version=17,
        dynamo=False,
    )
    # Weights are stored at half precision, which halves the file; the runtime casts them back on loading.
    stored = onnx.load(target)
    for weight in stored.graph.initializer:
        values, name = onnx.numpy_helper.to_array(weight), weight.name
        if values.dtype == np.float32 and values.size > 1000:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            stored.graph.node.insert(0, cast)
    onnx.save(stored, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "export"])
    parser.add_argument("weights")
    parser.add_argument("target", nargs="?")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--resume")
    given = parser.parse_args()
    if given.action == "train":
        train(given.weights, given.seconds, given.resume, given.rate)
    else:
        export(given.weights, given.target)
