"""Two single-thread ranks against one, at an equal global batch. Run it on a quiet machine with two free cores."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

UNSCORED = ["guard.every=0", "eval.samples=1", "eval.exact=false", "eval.controls=false", "logging.transcripts=0"]
WORKLOADS = {
    "free-text": [str(Path(__file__).with_name("free_text.yaml")), "training.updates=1"],
    "kuhn": ["kuhn-scripted", "warm_start.steps=60", "training.updates=10"],
}


def measure(ranks: int, settings: list[str]) -> tuple[float, float]:
    """Seconds an update, as the loop logs them, and merged tokens an update. Start-up and scoring are left out."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, *torchrun, "-m", "mage", "train", *settings, "model.device=cpu", "--out", run]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:
            sys.exit(ended.stderr)
        rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    seconds = sum(sum(row["seconds"].values()) for row in rows)
    return seconds / len(rows), sum(row["merged_tokens"] for row in rows) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, help="by default, both")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print("| Workload | One rank, s an update | Two ranks | Speed-up | Merged tokens, one rank | Two ranks |")
    print("|---|---|---|---|---|---|")
    for name in [arguments.workload] if arguments.workload else WORKLOADS:
        settings = [*WORKLOADS[name], *UNSCORED, *arguments.overrides]
        (one, tokens), (two, both) = measure(1, settings), measure(2, settings)
        print(f"| {name} | {one:.2f} | {two:.2f} | {one / two:.2f} | {tokens:,.0f} | {both:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
