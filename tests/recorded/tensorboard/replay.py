"""Repeats a recorded job's writes in real time, in the working directory.

    python3 replay.py RECORDING [HANG_AFTER_SECONDS]

The log goes to stdout and stderr. Event files get this host's name and this process's id, their
records get today's times, and each is held open only if the framework held it open.
"""

import json
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path


def masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def with_later_times(event_file: bytes, seconds: float) -> bytes:
    """A record is a length, its checksum, an event that opens with its time, and a checksum."""
    result = b""
    while event_file:
        (length,) = struct.unpack_from("<Q", event_file)
        header, event = event_file[:12], event_file[12 : 12 + length]
        (recorded_at,) = struct.unpack_from("<d", event, 1)
        event = event[:1] + struct.pack("<d", recorded_at + seconds) + event[9:]
        result += header + event + masked_crc32c(event)
        event_file = event_file[16 + length :]
    return result


def process_age() -> float:
    """Returns the seconds since this process began, which a loaded machine makes many."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    recording = Path(sys.argv[1])
    hang_after = float(sys.argv[2]) if len(sys.argv) > 2 else float("inf")
    [process] = json.loads((recording / "truth.json").read_text())["processes"]
    writes = [json.loads(line) for line in (recording / "writes.jsonl").read_text().splitlines()]
    shift = time.time() - process_age() - process["started_at"]

    def wait_until(recorded_at: float) -> None:
        if recorded_at - process["started_at"] > hang_after:
            signal.pause()
        time.sleep(max(0.0, recorded_at + shift - time.time()))

    contents: dict[str, bytes] = {}
    for name in {write["file"] for write in writes}:
        content = (recording / "files" / name).read_bytes()
        contents[name] = with_later_times(content, shift) if "tfevents" in name else content
    sizes = dict.fromkeys(contents, 0)
    paths: dict[str, Path] = {}
    for write in writes:
        wait_until(write["at"])
        name = write["file"]
        added = contents[name][sizes[name] : write["size"]]
        sizes[name] = write["size"]
        if "stream" in write:
            os.write(1 if write["stream"] == "stdout" else 2, added)
            continue
        if name not in paths:
            writer = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{len(paths)}"
            paths[name] = Path(name).with_name(f"events.out.tfevents.{writer}")
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            if write["held_open"]:
                os.open(paths[name], os.O_WRONLY | os.O_CREAT, 0o644)
        with paths[name].open("ab") as file:
            file.write(added)
    wait_until(process["exited_at"])


if __name__ == "__main__":
    main()
