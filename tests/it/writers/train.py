"""A training loop that only sleeps, and prints its steps with no times."""

import argparse
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

# Python 3.14 has a buffer of 128 KiB, which a short test would never fill.
if sys.version_info >= (3, 14) and not os.environ.get("PYTHONUNBUFFERED"):
    sys.stdout = open(1, "w", buffering=8192, closefd=False)  # noqa: SIM115

parser = argparse.ArgumentParser()
parser.add_argument("--startup", type=float, default=2, help="seconds of silent imports")
parser.add_argument("--first", type=int, default=1)
parser.add_argument("--last", type=int, default=200)
parser.add_argument("--total", help="print this as the total number of steps")
parser.add_argument("--then", choices=["exit", "hang", "die"], default="exit")
parser.add_argument("--loaders", action="store_true", help="fork a data loader for each epoch")
parser.add_argument("--trainer", action="store_true", help="print as Hugging Face Trainer does")
parser.add_argument("--append-to", type=Path, help="open this file for each line")
parser.add_argument("--truth", type=Path, help="write the seconds spent on steps here")
options = parser.parse_args()

STEP_SECS = 0.02
EPOCH_STEPS = 50


def draw_bar(step: int, secs: float) -> None:
    percent = 100 * step // options.last
    rate = f"00:{(options.last - step) * STEP_SECS:02.0f}, 50.00it/s" if step else "?, ?it/s"
    bar = f"{percent:3}%|{'#' * (percent // 10):10}| {step}/{options.last}"
    print(f"\r{bar} [00:{int(secs):02}<{rate}]", end="", file=sys.stderr, flush=True)


time.sleep(options.startup)
began = time.monotonic()
if options.trainer:
    draw_bar(0, 0)
for done, step in enumerate(range(options.first, options.last + 1)):
    if options.loaders and done % EPOCH_STEPS == 0:
        lifetime = 0.7 * EPOCH_STEPS * STEP_SECS
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[lifetime]).start()
    time.sleep(max(0, began + (done + 1) * STEP_SECS - time.monotonic()))
    counter = f"{step}/{options.total}" if options.total else step
    line = f"step {counter} loss {2 / step**0.1:.12f} lr {1e-3 / step:.18f} grad_norm 1.25"
    if options.trainer:
        if step % 5 == 0:
            draw_bar(step, time.monotonic() - began)
        if step % EPOCH_STEPS == 0:
            print({"loss": 2.5, "grad_norm": 1.25, "learning_rate": 1e-3, "epoch": step / 1000})
    elif options.append_to:
        with options.append_to.open("a") as log:
            print(line, file=log)
    else:
        print(line)
if options.trainer:
    print(file=sys.stderr)
    runtime = round(time.monotonic() - began, 4)
    print({"train_runtime": runtime, "train_steps_per_second": 50.0, "train_loss": 2.5})
if options.truth:
    options.truth.write_text(str(time.monotonic() - began))

if options.then == "hang":
    time.sleep(600)
elif options.then == "die":
    os.kill(os.getpid(), signal.SIGKILL)
