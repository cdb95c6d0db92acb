profile of 3000 ns, 0 lost
2000 on 100 1/1 server/server: parse _start
2030 off 500 1/1 server/server: do_syscall wait serve _start
2620 on 120 1/1 server/server: parse _start
2900 off 100 1/1 server/server: do_syscall wait _start
profile of 1000 ns, 0 lost
0 off 1000 1/1 server/server: do_syscall wait _start
profile of 1000 ns, 0 lost
0 off 250 1/1 server/server: do_syscall wait _start
