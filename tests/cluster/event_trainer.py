"""A training loop that prints nothing, and writes only a TensorBoard event file.

    event_trainer.py reopen|hold [DIRECTORY]

It takes 20 steps, waits until the file `go-on` exists, and takes 10 more. With `reopen` it opens the
event file for each record, as PyTorch does. With `hold` it keeps the file open, leaves its PID out of
the name as tensorboardX does, and writes the last 10 steps only as it exits.
"""

import os
import socket
import struct
import sys
import time
from pathlib import Path

STEP_SECS = 0.1


def checksum(data: bytes) -> bytes:
    """Returns the masked CRC-32C of TFRecord files."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def record(content: bytes) -> bytes:
    event = struct.pack("<Bd", 1 << 3 | 1, time.time()) + content
    length = struct.pack("<Q", len(event))
    return length + checksum(length) + event + checksum(event)


def opening() -> bytes:
    return record(field(3, b"brain.Event:2"))


def loss(step: int) -> bytes:
    """Returns the record of a step below 128."""
    value = field(1, b"loss") + struct.pack("<Bf", 2 << 3 | 5, 10 / (step + 2))
    return record(bytes([2 << 3, step]) + field(5, field(1, value)))


def train(mode: str, directory: str = "runs/a") -> None:
    name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
    path = Path(directory, name if mode == "hold" else f"{name}.{os.getpid()}.0")
    path.parent.mkdir(parents=True, exist_ok=True)
    held = path.open("ab") if mode == "hold" else None

    def write(data: bytes, flush: bool) -> None:
        if held is None:
            with path.open("ab") as reopened:
                reopened.write(data)
        else:
            held.write(data)
            if flush:
                held.flush()

    write(opening(), flush=True)
    for step in range(1, 31):
        while step == 21 and not Path("go-on").exists():
            time.sleep(0.05)
        time.sleep(STEP_SECS)
        write(loss(step), flush=step <= 20)
    if held:
        held.close()


if __name__ == "__main__":
    train(*sys.argv[1:])
