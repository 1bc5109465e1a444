"""The memory of a run on 50,000 photos, and how soon a second run on them begins its search.

    python benchmarks/many_photos.py FOLDER

The photos are random crops of those in FOLDER's class folders. They need 13 GB of temporary space.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil
from common import on_every_core, show
from PIL import Image

COUNT, SIDES = 50_000, (288, 216)


def write_crops(source: Path, folder: Path, count: int) -> None:
    rng, image = Random(source.name), Image.open(source).convert("RGB").resize((400, 300))
    (own := folder / source.parent.name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        left, top = rng.randrange(400 - SIDES[0]), rng.randrange(300 - SIDES[1])
        crop = image.crop((left, top, left + SIDES[0], top + SIDES[1]))
        crop.save(own / f"{source.stem}-{number}.jpg")


def measured(place: str, name: str, *options: str) -> dict[str, object]:
    """Memory is the peak of what is resident, less the pages of files."""
    command = [sys.executable, "-m", "phylon_cli", "evolve", "photos", "--name", name, *options]
    log, began, peak, searching = Path(place, f"{name}.log"), time.monotonic(), 0, None
    with log.open("w") as file:
        process = psutil.Popen(command, cwd=place, stdout=file, stderr=subprocess.STDOUT)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        if searching is None and f"Run {name}:" in log.read_text():
            searching = round(time.monotonic() - began)
        time.sleep(0.1)
    print(log.read_text(), file=sys.stderr)
    if process.returncode:
        sys.exit(f"The {name} run failed.")
    seconds = round(time.monotonic() - began)
    return {
        "run": name,
        "seconds to the search": searching,
        "seconds": seconds,
        "MB": peak // 10**6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sources = sorted(parser.parse_args().folder.glob("*/*.jpg"))
    with TemporaryDirectory() as place:
        count = -(-COUNT // len(sources))
        on_every_core(write_crops, [(each, Path(place, "photos"), count) for each in sources])
        first = measured(place, "first", "--time", "7m")
        show([first, measured(place, "second", "--generations", "1", "--final-epochs", "0")])


if __name__ == "__main__":
    main()
