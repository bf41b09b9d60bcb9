"""Faults to plant among real photos, and look-alikes that are no copies."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps


def cropped(image, share, draws):
    left, top = draws.random(2) * (1 - share)
    return image.crop(tuple([left, top, left + share, top + share] * np.tile(image.size, 2)))


def recompressed(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


EDITS = {
    "Half size, JPEG quality 60": lambda image, _: recompressed(ImageOps.scale(image, 0.5), 60),
    "25% brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.25),
    "Mirrored": lambda image, _: ImageOps.mirror(image),
    "Turned by 90°": lambda image, _: image.transpose(Image.Transpose.ROTATE_90),
    "Cropped to 90%": lambda image, draws: cropped(image, 0.9, draws),
    "Tilted by 10°": lambda image, _: image.rotate(10, Image.Resampling.BICUBIC),
    "Cropped to 75%": lambda image, draws: cropped(image, 0.75, draws),
}


def with_copies(photos, root, each, seed):
    """The photos, and `each` edited copies for every edit. Returns the pairs of files, by edit."""
    draws, files, pairs = np.random.default_rng(seed), sorted(photos.rglob("*.jpg")), {}
    for file in files:
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        (root / file.parent.name / file.name).write_bytes(file.read_bytes())
    chosen = draws.permutation(len(files))[: each * len(EDITS)].reshape(-1, each)
    for (edit, change), rows in zip(EDITS.items(), chosen, strict=True):
        for file in (files[row] for row in rows):
            names = [f"{file.parent.name}/{prefix}{file.name}" for prefix in ("", "copy-")]
            change(Image.open(file).convert("RGB"), draws).save(root / names[1], quality=90)
            pairs.setdefault(edit, []).append(names)
    return pairs


def burst(image, frames, shake, draws):
    """Frames that differ by sensor noise and exposure. `shake` is a share of the side."""
    for _ in range(frames):
        pixels = np.asarray(cropped(image, 1 - shake, draws).resize(image.size), float)
        pixels = pixels * draws.uniform(0.95, 1.05) + draws.normal(0, 3, pixels.shape)
        yield Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def scans(root, count, seed, askew=True):
    """Two printed forms, each filled in differently every time, and scanned a little askew."""
    draws, font = np.random.default_rng(seed), ImageFont.load_default(11)
    for number in range(count):
        page, form = Image.new("L", (300, 400), 250), number % 2
        pen = ImageDraw.Draw(page)
        pen.text((20, 12), ("INVOICE", "DELIVERY NOTE")[form], 0, ImageFont.load_default(24))
        for line in range(12):
            top = 60 + (26 - 3 * form) * line
            pen.rectangle((15, top, 285, top + 20), outline=60)
            letters = draws.choice(list("abcdefghiklmnoprstuw    "), draws.integers(5, 30))
            pen.text((20, top + 4), f"Item {line + 1}:  {''.join(letters)}", 0, font)
        shift = tuple(draws.uniform(-4, 4, 2))
        if askew:
            page = page.rotate(draws.normal(0, 0.7), 3, translate=shift, fillcolor=250)
        (root / f"form{form}").mkdir(parents=True, exist_ok=True)
        page.save(root / f"form{form}/{number}.jpg", quality=85)
    return root


def mosaics(photos, root, count, seed):
    """Distinct photos in any number: each joins random parts of four real ones of one class."""
    draws, folders = (
        np.random.default_rng(seed),
        sorted(path for path in photos.iterdir() if path.is_dir()),
    )
    sources = [
        [Image.open(file).convert("RGB") for file in sorted(folder.glob("*.jpg"))]
        for folder in folders
    ]
    for number in range(count):
        label, image = number % len(folders), Image.new("RGB", (400, 300))
        for corner in ((0, 0), (200, 0), (0, 150), (200, 150)):
            part = cropped(sources[label][draws.integers(len(sources[label]))], 0.5, draws)
            image.paste(part.resize((200, 150), Image.Resampling.BILINEAR), corner)
        (root / folders[label].name).mkdir(parents=True, exist_ok=True)
        image.save(root / folders[label].name / f"{number}.jpg", quality=85)
    return root
