profile of 7000 ns, 2 lost
3000 on 100 1/1 server/server: parse _start
5000 on 100 1/1 renamed/renamed: [unknown] (no unwind information)
6000 on 100 1/1 renamed/renamed: parse _start
note: we fell behind the kernel's reports of processes and their mappings, so the samples of that time are lost
