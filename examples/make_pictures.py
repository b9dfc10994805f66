"""Write pictures for the tutorials: 24 into calibration/, and 40 others into test/.

They stand in for your camera's frames, and are crops of the photographs that come with scikit-image.
"""

import random
from pathlib import Path

from PIL import Image
from skimage import data

COUNTS = {"calibration": 24, "test": 40}


def photographs() -> list[Image.Image]:
    motorcycle, _, _ = data.stereo_motorcycle()
    arrays = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.camera(), motorcycle]
    return [Image.fromarray(array).convert("RGB") for array in arrays]


def random_crop(photograph: Image.Image, rng: random.Random) -> Image.Image:
    side = round(min(photograph.size) * rng.uniform(0.6, 1.0))
    left = rng.randint(0, photograph.width - side)
    top = rng.randint(0, photograph.height - side)
    crop = photograph.crop((left, top, left + side, top + side))
    if rng.random() < 0.5:
        return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return crop


def main() -> None:
    rng = random.Random(0)
    sources = photographs()
    for folder, count in COUNTS.items():
        Path(folder).mkdir(exist_ok=True)
        for number in range(count):
            random_crop(sources[number % len(sources)], rng).save(f"{folder}/{number:02}.png")
        print(f"{folder}/: {count} pictures")


if __name__ == "__main__":
    main()
