"""Parts on a board, as attenuation: what each adds to the X-ray beam's path."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .bubbles import ball_voids, outline_of, pad_voids
from .canvas import CIRCLE, blur, box, curve, disc, log_uniform, rotation, smooth_noise


@dataclass
class Part:
    """Attenuation is in units of the solder joint's own."""

    attenuation: np.ndarray
    region: np.ndarray
    void: np.ndarray


def _joint(rng, view, outline, pads, dome_chance=0.1):
    """The solder inside `outline`, with its voids, fillet and grain."""
    span = min(min(pad[2:]) for pad in pads) * view.scale
    region = outline.array()
    if rng.random() < 0.35:
        ragged = blur(region, rng.uniform(1.5, 4)) + smooth_noise(rng, view.size, rng.uniform(8, 40)) * 0.07
        region = np.clip((ragged - 0.5) * 6 + 0.5, 0, 1)
    inner = blur(region, rng.uniform(1, 3))
    depth = pad_voids(rng, view, pads) * np.clip((inner - rng.uniform(0.6, 0.9)) * 10, 0, 1)
    void = outline_of(depth)
    if rng.random() < 0.4:
        depth = depth * (0.45 + 0.55 * blur(void, rng.uniform(0.7, 3)))
    thickness = region * (1 + smooth_noise(rng, view.size, rng.uniform(1, 4)) * rng.uniform(0, 0.18))
    if rng.random() < dome_chance:
        dome = np.clip(blur(region, span * rng.uniform(0.3, 0.7)) - 0.3, 0, 1)
        thickness *= rng.uniform(0.05, 0.5) + (dome / (dome.max() + 1e-6)) ** rng.uniform(1, 2.5) * 2
        depth = depth * rng.uniform(0.6, 1)
    elif rng.random() < 0.25:
        thickness *= np.clip(blur(region, span * rng.uniform(0.02, 0.1)) * 2 - 0.8, 0.1, 1)
    if rng.random() < 0.3:
        thickness += region * (1 - blur(region, rng.uniform(1.5, 7))) * rng.uniform(0.3, 2.5)
    if rng.random() < 0.4:
        grain = smooth_noise(rng, view.size, view.size / rng.uniform(1.3, 4))
        patches = np.clip(smooth_noise(rng, view.size, 4) + rng.uniform(-0.3, 1), 0, 1)
        thickness *= 1 - np.clip(grain - rng.uniform(0, 1.3), 0, 1) * patches * rng.uniform(0.1, 0.6)
    if rng.random() < 0.25:
        # Flecks of flux and flaws in the plating are not voids.
        flecks = view.layer()
        for spot in rng.uniform(-1, 1, (rng.integers(10, 120), 2)):
            flecks.line([spot, spot + rng.normal(0, 2 / view.scale, 2)], 1 / view.scale, rng.random())
        thickness *= 1 - 0.6 * flecks.array()
    solder = thickness * (1 - depth * rng.uniform(0.75, 1))
    if rng.random() < 0.35:
        solder += blur(region, rng.uniform(2, 10)) * (1 - region) * rng.uniform(0.3, 2.2)
    return Part(solder, region > 0.5, void)


def _dots(rng, layer, x, y, half_width, half_height):
    """Bumps or filled vias in rows, which are as round as voids but darker than what is around them."""
    pitch = log_uniform(rng, 0.12, 0.5)
    radius = min(pitch * rng.uniform(0.15, 0.42), 0.13)
    for across in np.arange(-half_width, half_width + 1e-6, pitch)[:9]:
        for down in np.arange(-half_height, half_height + 1e-6, pitch)[:9]:
            layer.fill(disc(x + across, y + down, radius))


def _innards(rng, view, half_width, half_height):
    """What lies over the joint inside the package: dies, clips, metal with gaps, bumps."""
    total = np.zeros((view.size, view.size), np.float32)
    extent = np.array([half_width, half_height])
    for _ in range(rng.choice(5, p=[0.2, 0.25, 0.25, 0.2, 0.1])):
        layer, style = view.layer(), rng.choice(["die", "plate", "dots", "frame", "bar"])
        x, y = rng.uniform(-0.6, 0.6, 2) * extent
        if style == "die":
            layer.fill(box(x * 0.6, y * 0.6, *(extent * rng.uniform(0.25, 0.8, 2)), rng.choice([0, 0.03])))
        elif style == "plate":
            layer.fill(box(x * 0.1, y * 0.1, *(extent * rng.uniform(0.8, 1.05, 2)), rng.uniform(0, 0.1)))
            for _ in range(rng.integers(1, 6)):
                spot = rng.uniform(-0.9, 0.9, 2) * extent
                strip = rng.permutation([rng.uniform(0.3, 1.2), rng.uniform(0.015, 0.08)])
                layer.fill(box(*spot, *(strip if rng.random() < 0.6 else rng.uniform(0.03, 0.12, 2))), 0)
        elif style == "dots":
            _dots(rng, layer, x, y, *(extent * rng.uniform(0.1, 0.8, 2)))
            for _ in range(rng.integers(0, 4)):
                layer.fill(disc(*(rng.uniform(-0.85, 0.85, 2) * extent), rng.uniform(0.03, 0.13)))
        elif style == "frame":
            size, width = extent * rng.uniform(0.6, 0.95), rng.uniform(0.01, 0.06)
            layer.fill(box(0, 0, *size, 0.02), 0.5).fill(box(0, 0, *np.abs(size - width), 0.02), 0)
        else:
            layer.fill(box(x, y, *rng.permutation([rng.uniform(0.4, 1.1), rng.uniform(0.05, 0.3)])))
        shape = layer.array()
        if rng.random() < 0.3:
            shape = blur(shape, rng.uniform(1, 7))
        if style == "die" and rng.random() < 0.35:
            shape = shape * (1 - 0.5 * np.clip(smooth_noise(rng, view.size, view.size / 2), 0, 1.5))
        total += shape * log_uniform(rng, 0.12, 2.4 if style == "dots" else 1.6)
    return total


def _leads(rng, view, half_width, half_height):
    """Soldered leads around a pad, their frame and their bond wires. They are not part of the region."""
    solder, holes, frame, wires = view.layer(), view.layer(), view.layer(), view.layer()
    pitch, gap = log_uniform(rng, 0.09, 0.42), rng.uniform(0.1, 0.55)
    width, length = pitch * rng.uniform(0.2, 0.34), rng.uniform(0.09, 0.28)
    fan, bond, wire_width = rng.uniform(0.7, 1), rng.uniform(0.4, 0.85), rng.uniform(0.004, 0.016)
    corner, voided, toe = width * rng.choice([0.3, 1]), rng.random() < 0.5, rng.uniform(0.5, 1)
    for side in range(4) if rng.random() < 0.8 else (0, 2):
        reach, along = (half_width, half_height)[:: -1 if side % 2 else 1]
        turn = rotation(side * np.pi / 2)
        count = max(2, int(2 * along * rng.uniform(0.98, 1.02) / fan / pitch))
        for y in (np.arange(count) - (count - 1) / 2) * pitch:
            x = reach + gap + length
            solder.fill(box(x, y, length, width, corner) @ turn, toe)
            solder.fill(box(x + length * 0.4, y, length * 0.6, width, corner) @ turn)
            tip = (reach + min(gap, 0.09), y * fan)
            frame.line(np.array([(x + length * 1.3, y), (x - length, y), tip]) @ turn, width * 1.7)
            land = np.array([reach * bond, y * fan * bond])
            wires.line(curve(tip, (land + tip) / 2 + rng.normal(0, 0.01, 2), land, 5) @ turn, wire_width)
            wires.fill(disc(*land, wire_width * 1.4) @ turn)
            for _ in range(rng.integers(0, 4) if voided else 0):
                spot = (x + rng.uniform(-0.7, 0.7) * length, y + rng.uniform(-0.4, 0.4) * width)
                holes.fill(disc(*spot, width * rng.uniform(0.15, 0.5)) @ turn)
        tie = np.array([(reach, along), (reach + gap + length, along + gap + length)])
        frame.line(tie @ turn, width * 1.5)
    margin = rng.uniform(0, 0.08)
    frame.fill(box(0, 0, half_width + margin, half_height + margin, rng.uniform(0, 0.1)))
    gaps = holes.array()
    total = solder.array() * (1 - 0.7 * gaps) * log_uniform(rng, 0.7, 3)
    total += frame.array() * log_uniform(rng, 0.15, 1.6)
    if rng.random() < 0.5:
        total += wires.array() * log_uniform(rng, 0.3, 2)
    return total, gaps > 0.5


def _pad_outline(rng, layer, x, y, half_width, half_height):
    span = min(half_width, half_height)
    layer.fill(box(x, y, half_width, half_height, span * rng.choice([0.02, 0.08, 0.2, 0.45])))
    if rng.random() < 0.2:
        cut = np.array([(0.01, 0.01), (-1, 0.01), (0.01, -1)]) * span * rng.uniform(0.1, 0.4)
        layer.fill(cut + np.array([x + half_width, y + half_height]), 0)
    if rng.random() < 0.2:
        notch = (x + half_width * rng.choice([-1, 1]), y + rng.uniform(-0.8, 0.8) * half_height)
        layer.fill(disc(*notch, span * rng.uniform(0.05, 0.25)), 0)


def thermal_pad(rng, view):
    """A QFN or QFP with an exposed pad."""
    half_height = 1.0 if rng.random() < 0.7 else rng.uniform(0.55, 1)
    outline = view.layer()
    _pad_outline(rng, outline, 0, 0, 1, half_height)
    part = _joint(rng, view, outline, [(0, 0, 1, half_height)], dome_chance=0.03)
    leads, lead_voids = _leads(rng, view, 1, half_height)
    part.attenuation += leads + _innards(rng, view, 1, half_height) * rng.uniform(0.1, 0.8)
    part.void |= lead_voids
    if rng.random() < 0.35:
        vias, count, radius = view.layer(), rng.integers(2, 6), rng.uniform(0.03, 0.08)
        bore, filled = rng.uniform(0.55, 0.85), rng.choice([0, 0.4, 1])
        for x in np.linspace(-0.68, 0.68, count):
            for y in np.linspace(-0.68, 0.68, count) * half_height:
                vias.fill(disc(x, y, radius)).fill(disc(x, y, radius * bore), rng.random() < filled)
        part.attenuation += vias.array() * log_uniform(rng, 0.4, 2.5)
    return part


def die_attach(rng, view):
    half_height = rng.uniform(0.6, 1)
    outline = view.layer()
    if rng.random() < 0.06:
        half_height = 1
        outline.fill(disc(0, 0, 1))
    else:
        _pad_outline(rng, outline, 0, 0, 1, half_height)
    part = _joint(rng, view, outline, [(0, 0, 1, half_height)])
    if rng.random() < 0.5:
        base = box(*rng.normal(0, 0.08, 2), *(rng.uniform(1.1, 1.7, 2) * (1, half_height)), 0.05)
        part.attenuation += view.layer().fill(base).array() * log_uniform(rng, 0.2, 1.5)
    if rng.random() < 0.5:
        part.attenuation += _innards(rng, view, 1, half_height)
    return part


def power_tab(rng, view):
    """A DPAK or the like: a thick copper tab with shoulders, which leaves its voids faint."""
    half_height, shoulder = rng.uniform(0.7, 1), rng.uniform(0, 0.2)
    outline, copper = view.layer(), view.layer()
    for layer, grow in ((outline, 0), (copper, rng.uniform(0, 0.08))):
        layer.fill(box(0, 0, 1 + grow, half_height + grow, 0.05))
        layer.fill(box(0, half_height * 0.8, 1 + shoulder + grow, half_height * 0.2 + grow, 0.08))
    legs = rng.choice([2, 3, 5])
    for x in np.linspace(-0.7, 0.7, legs):
        copper.fill(box(x, -half_height - 0.62, 0.3 / legs, 0.5, 0.03))
        copper.fill(box(x, -half_height - 0.22, 0.6 / legs, 0.1, 0.03))
    slot = np.zeros((view.size, view.size), np.float32)
    if rng.random() < 0.35:
        shape = box(0, half_height * 0.65, rng.uniform(0.12, 0.45), rng.uniform(0.08, 0.14), 1)
        slot = view.layer().fill(shape).array()
    part = _joint(rng, view, outline, [(0, 0, 1, half_height)], dome_chance=0)
    part.attenuation += blur(copper.array(), rng.uniform(0.5, 3)) * log_uniform(rng, 0.8, 5)
    part.attenuation = part.attenuation * (1 - blur(slot, 1.5)) + _innards(rng, view, 1, half_height) * 1.3
    part.region &= slot < 0.5
    part.void &= slot < 0.5
    wires = view.layer()
    for _ in range(rng.integers(0, 4)):
        ends = (rng.uniform(-0.7, 0.7), -half_height - 0.2), rng.normal(0, 0.4, 2), rng.normal(0, 0.3, 2)
        wires.line(curve(*ends), rng.uniform(0.02, 0.08))
    part.attenuation += wires.array() * rng.uniform(0.1, 0.6)
    return part


def pad_array(rng, view):
    """An LED, chip part or LGA: a few pads side by side under one body."""
    columns, rows = [(1, 1), (2, 1), (2, 1), (2, 1), (3, 1), (2, 2), (2, 2), (3, 3), (4, 2)][rng.integers(9)]
    half_height = rng.uniform(0.35, 0.6) if columns == 1 else rng.uniform(0.45, 1.3)
    gap = rng.uniform(0.04, 0.7 / columns)
    shares = rng.uniform(0.4, 1, columns) if rng.random() < 0.35 else np.ones(columns)
    edges = np.concatenate([[0], shares.cumsum()]) / shares.sum() * (2 + 2 * gap) - 1 - gap
    row_gap = min(gap, 0.2 * half_height / rows * 2)
    height = (half_height + row_gap) / rows
    outline, lands, pads = view.layer(), view.layer(), []
    for left, right in pairwise(edges):
        for y in (np.arange(rows) - (rows - 1) / 2) * 2 * height:
            pads.append(((left + right) / 2, y, max(0.08, (right - left) / 2 - gap), height - row_gap))
    border = rng.uniform(0, min(gap, 0.14))
    for x, y, half_width, half_depth in pads:
        _pad_outline(rng, outline, x, y, half_width, half_depth)
        lands.fill(box(x, y, half_width + border, half_depth + border, 0.04))
    part = _joint(rng, view, outline, pads, dome_chance=0.25)
    body = view.layer().fill(box(0, 0, *(np.array([1, half_height]) + rng.uniform(-0.1, 0.2))))
    if rng.random() < 0.4:
        body.fill(box(0, 0, gap * 0.6, half_height * 0.9, 0.05), 0.3)
    part.attenuation += lands.array() * rng.uniform(0, 0.4) + body.array() * rng.uniform(0, 0.45)
    for _ in range(rng.choice(3, p=[0.2, 0.55, 0.25])):
        part.attenuation += _innards(rng, view, 1, half_height) * rng.uniform(0.6, 1.4)
    return part


def ball_grid(rng, view):
    count = max(1, round(log_uniform(rng, 1, max(2, view.scale / 8))))
    pitch = 2 / count
    radius = pitch * rng.uniform(0.22, 0.42)
    steps = (np.arange(count) - (count - 1) / 2) * pitch
    if rng.random() < 0.4:
        steps = (np.arange(count + 2) - (count + 1) / 2) * pitch
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    if count > 5 and rng.random() < 0.4:
        centres = centres[np.abs(centres).max(1) > rng.uniform(0.2, 0.6)]
    if count > 2:
        centres = centres[rng.random(len(centres)) > rng.choice([0, 0.15])]
    centres = centres + rng.normal(0, 0.008 * pitch, centres.shape)
    balls, board = view.layer(), view.layer()
    via_chance, via_size = rng.choice([0, 0.4, 0.9]), pitch * rng.uniform(0.07, 0.16)
    land, shift = rng.uniform(0.6, 1.15), rng.normal(0, 0.12 * radius, 2)
    for centre in centres:
        balls.fill(centre + CIRCLE * radius * rng.uniform(0.95, 1.05, 2))
        board.fill(disc(*(centre + shift), radius * land), 0.35)
        if rng.random() < via_chance:
            via = centre + pitch / 2
            board.line([centre, via], via_size, 0.3).fill(disc(*via, via_size)).fill(
                disc(*via, via_size * 0.7), 0
            )
    region = balls.array()
    bulge = np.sqrt(np.clip(blur(region, radius * view.scale * rng.uniform(0.15, 0.45)) * 2 - 0.85, 0, 1))
    floor = rng.uniform(0.2, 0.9)
    depth = ball_voids(rng, view, centres, radius) * region
    void = outline_of(depth)
    depth = depth * (0.35 + 0.65 * blur(void, max(0.5, radius * view.scale * rng.uniform(0.01, 0.1))))
    solder = region * (floor + (1 - floor) * bulge) * (1 - 0.95 * depth)
    mottle = smooth_noise(rng, view.size, min(view.size, 9 * view.size / (radius * view.scale + 9)))
    solder *= 1 + mottle * rng.choice([0, rng.uniform(0, 0.1)])
    total = solder * 2 + board.array() * rng.uniform(0.1, 1)
    if rng.random() < 0.4:
        total += _innards(rng, view, 1, 1) * rng.uniform(0.1, 0.4)
    return Part(total, region > 0.5, void)


def board(rng, view):
    """Copper planes, traces, vias and parts on the other side, behind everything else."""
    total = np.zeros((view.size, view.size), np.float32)
    if rng.random() < 0.55:
        plane = view.layer().fill(box(0, 0, 9, 9))
        for _ in range(rng.integers(1, 7)):
            size = rng.permutation([rng.uniform(0.2, 2), rng.uniform(0.04, 0.35)])
            plane.fill(box(*(rng.normal(0, 1, 2) * rng.integers(0, 2, 2)), *size, rng.uniform(0, 0.15)), 0)
        total += plane.array() * log_uniform(rng, 0.05, 0.45)
    if rng.random() < 0.45:
        traces, width = view.layer(), log_uniform(rng, 0.015, 0.12)
        for _ in range(rng.integers(3, 30)):
            heading = (rng.integers(8) + rng.integers(-1, 2, 4).cumsum()) * 5 % 40
            traces.line(
                rng.uniform(-2, 2, 2) + (CIRCLE[heading] * rng.uniform(0.2, 1, (4, 1))).cumsum(0), width
            )
        total += traces.array() * log_uniform(rng, 0.05, 0.4)
    if rng.random() < 0.35:
        rings, bores, radius = view.layer(), view.layer(), rng.uniform(0.035, 0.11)
        for x, y in rng.uniform(-2, 2, (rng.integers(4, 30), 2)):
            rings.fill(disc(x, y, radius * 1.7), 0.15).fill(disc(x, y, radius)).fill(
                disc(x, y, radius * 0.75), 0
            )
            bores.fill(disc(x, y, radius * 0.75))
        total += rings.array() * log_uniform(rng, 0.4, 2) - bores.array() * rng.uniform(0, 0.4)
    if rng.random() < 0.2:
        chips = view.layer()
        for x, y in rng.uniform(-2, 2, (rng.integers(1, 7), 2)):
            size, turn = rng.uniform(0.06, 0.2), rotation(rng.integers(2) * np.pi / 2)
            chips.fill(box(x, y, size, size / 2) @ turn, 0.55)
            for end in (-1, 1):
                chips.fill(box(x + end * size, y, size * 0.3, size * 0.55, size * 0.15) @ turn)
        total += blur(chips.array(), rng.uniform(0.5, 2.5)) * log_uniform(rng, 0.4, 1.8)
    return total
