"""Usage: service.py ROUNDS. A fixed amount of ordinary work, 20 to 30 frames deep.
Prints the seconds that it took, start-up aside."""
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


start = time.perf_counter()
for number in range(int(sys.argv[1])):
    middleware(20, number)
print(time.perf_counter() - start)
