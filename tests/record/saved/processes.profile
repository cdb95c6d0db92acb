profile of 9000 ns, 0 lost
2000 on 100 1/1 server/server: parse serve _start
3000 on 100 2/2 server/server: serve _start
4000 on 100 2/2 helper/helper: parse _start
4001 on 1 2/2 helper/helper: [unknown] (no unwind information)
5000 on 100 1/3 server/worker: parse _start
6000 on 100 2/2 worker/worker: parse _start
7000 on 100 1/1 server/server: parse serve (unreadable stack)
8000 on 100 1/1 server/server: [jit] (JIT code that was gone or may have changed, or that we may not read)
8001 on 100 2/2 worker/worker: parse _start
