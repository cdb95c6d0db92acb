"""Usage: threads.py COUNT. Prints the CPU time of some work, while that many threads wait."""
import sys
import threading
import time

done = threading.Event()
for _ in range(int(sys.argv[1])):
    threading.Thread(target=done.wait).start()
start = time.thread_time()
total = 0
for number in range(10_000_000):
    total += number
print(time.thread_time() - start)
done.set()
