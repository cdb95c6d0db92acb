"""Usage: service.py ROUNDS. A fixed amount of ordinary work, 20 to 30 frames deep.
Prints the least CPU time of 100 rounds, the time off the CPU for each second on it, start-up aside,
and all of its CPU time."""
import dataclasses
import json
import re
import sys
import textwrap
import time
import zlib


@dataclasses.dataclass
class Item:
    name: str
    tags: list


def handle(number):
    items = [Item(f"item {number} {i}", list(range(i % 5))) for i in range(40)]
    text = json.dumps([dataclasses.asdict(item) for item in items], indent=1)
    words = textwrap.wrap(re.sub(r"\s+", " ", text), 60)
    return zlib.compress("\n".join(sorted(words, key=lambda word: word[::-1])).encode())


def middleware(depth, number):
    return middleware(depth - 1, number) if depth else handle(number)


laps = []
began = time.perf_counter()
for _ in range(int(sys.argv[1]) // 100):
    start = time.process_time()
    for number in range(100):
        middleware(20, number)
    laps.append(time.process_time() - start)
print(f"{min(laps):f} {max((time.perf_counter() - began) / sum(laps) - 1, 0):f} {time.process_time():f}")
