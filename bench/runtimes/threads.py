"""Usage: threads.py COUNT. Prints the least CPU time of some work, while that many threads wait."""
import sys
import threading
import time

done = threading.Event()
for _ in range(int(sys.argv[1])):
    threading.Thread(target=done.wait).start()
laps = []
for _ in range(20):
    start = time.thread_time()
    total = 0
    for number in range(1_000_000):
        total += number
    laps.append(time.thread_time() - start)
print(min(laps))
done.set()
