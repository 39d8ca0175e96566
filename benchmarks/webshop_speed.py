"""WebShop's step time, and its load time and memory at 1 and 10 times the catalogue.

Usage: python benchmarks/webshop_speed.py DATA_FOLDER
"""

import json
import os
import sys
import tracemalloc
from pathlib import Path
from random import Random
from statistics import mean, quantiles
from tempfile import TemporaryDirectory
from time import process_time

from mage.envs.builtin.webshop import WebShop, words
from mage.envs.builtin.webshop.options import WebShopOptions
from mage.envs.protocol import Task


def multiply(source: Path, target: Path, copies: int) -> None:
    """Write the catalogue `copies` times over, under new asins."""
    products = json.loads((source / "items_shuffle_1000.json").read_bytes())
    notes = json.loads((source / "items_ins_v2_1000.json").read_bytes())
    originals = {f"X{number:09d}": product for number, product in enumerate(products * copies)}
    listings = [{**product, "asin": asin} for asin, product in originals.items()]
    (target / "items_shuffle.json").write_text(json.dumps(listings))
    (target / "items_ins_v2.json").write_text(json.dumps({a: notes[p["asin"]] for a, p in originals.items()}))


def load(folder: str) -> tuple[WebShop, float]:
    words._stem.cache_clear()
    began = process_time()
    return WebShop(WebShopOptions(data=folder)), process_time() - began


def step_milliseconds(shop: WebShop) -> list[float]:
    rng, times = Random(0), []
    for name in shop.items("test")[:500]:
        episode = shop.start(Task(item=name), 0)
        for _ in range(shop.max_turns):
            action = episode.demonstrate([], rng) or ""
            began = process_time()
            step = episode.step(action)
            times.append(1000 * (process_time() - began))
            if step.ending:
                break
    return times


def main(source: Path) -> None:
    print("products  goals  first load s  cached load s  peak MB  step ms: mean  p99")
    for copies in (1, 10):
        with TemporaryDirectory() as folder:
            multiply(source, Path(folder), copies)
            os.environ["XDG_CACHE_HOME"] = f"{folder}/timed"
            first = load(folder)[1]
            shop, cached = load(folder)
            steps = step_milliseconds(shop)
            os.environ["XDG_CACHE_HOME"] = f"{folder}/traced"
            tracemalloc.start()
            load(folder)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        print(
            f"{len(shop.products):8} {len(shop.goals):6} {first:13.2f} {cached:14.2f} {peak:8.0f} "
            f"{mean(steps):14.2f} {quantiles(steps, n=100)[-1]:4.2f}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
