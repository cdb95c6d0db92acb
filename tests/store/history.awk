# Makes up three days of three hosts, from the midnight `start`, as input for feed.c. It also writes
# each sample as a plain row to the file `truth`: time, host, process, folded stack, count.
#
# Agents skip hours at a time, and one is killed each day, which leaves its roll-ups pending for good.
# Some batches are sent twice. From the third day on, host b spends more in `parse`.
function sample(time, host, process, leaf, count,    cut, middle) {
    cut = rand() < 0.1
    middle = "step" int(rand() * 3)
    text = text sprintf("sample\t%s\t/%s\t%d\t%s\t%s\t%s\n", process, process, count, cut ? "!" : "main", middle, leaf)
    printf "%d\t%s\t%s\t%s;%s;%s;%s\t%d\n", time, host, process, process, cut ? "[truncated]" : "main", middle, leaf, count >truth
}

function batch(run, host, time, next_time,    i) {
    text = ""
    for (i = 0; i < 6; i++)
        sample(time, host, i % 2 ? "web" : "db", "leaf" i, 90 + int(rand() * 20))
    sample(time, host, "web", "parse", host == "b" && time >= start + 2 * 86400 ? 700 : 100)
    text = text sprintf("batch\t%d\t%d\t%d\t%d\t1000000\t1\thost=%s%s\n", run, time, time + 60, next_time, host, host == "a" ? "\tzone=east" : "")
    printf "%s%s", text, rand() < 0.2 ? text : ""
}

BEGIN {
    srand(1)
    steps = split("0 3540 3600 41400 41460 86340", offsets)
    split("a b c", hosts)
    for (h = 1; h <= 3; h++)
        for (day = 0; day < 3; day++)
            for (step = 1; step <= steps; step++) {
                time = start + day * 86400 + offsets[step]
                next_time = start + day * 86400 + (step < steps ? offsets[step + 1] : 86400)
                run = h
                if (hosts[h] == "c") {
                    run = 10 + 2 * day + (step > 4)
                    if (step == steps)
                        next_time = 0
                }
                # This one's last batch of an hour never arrives, but later ones do.
                if (hosts[h] != "a" || step != 2)
                    batch(run, hosts[h], time, next_time)
            }
}
