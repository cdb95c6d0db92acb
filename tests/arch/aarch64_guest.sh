#!/bin/sh
# Runs in the guest of aarch64_guest.bats. Each hard case runs under a name of its own, which its
# stacks then start with, and leaves the truth in NAME.truth.
# shellcheck disable=SC3045 # busybox has ulimit -c

ulimit -c unlimited
echo 'core.%e' >/proc/sys/kernel/core_pattern
export XDG_CACHE_HOME=/tmp/cache

# dump NAME CASE
dump() {
    : >/tmp/ready
    "/tmp/$1" "$2" sleep >>/tmp/ready &
    until grep -qE '^(ready|skipped)' /tmp/ready; do sleep 0.01; done
    pid=$(awk '$1 == "ready" { print $2 }' /tmp/ready)
    [ -n "$pid" ] || return
    unspool stack --json "$pid" >"$1.live.json"
    kill -ABRT "$pid"
    wait
    unspool stack --json core.* >"$1.core.json"
    # One is kept, to be read on the other CPU.
    [ "$2" != signal ] || mv core.* "$1.core"
    rm -f core.*
}

for build in plain signed; do
    number=0
    for name in $("$build" list); do
        number=$((number + 1))
        ln -s "/bin/$build" "/tmp/$build$number"
        echo "$build$number $name" >>cases
        echo "/tmp/$build$number $name spin 0.1 >$build$number.truth" >>/tmp/spin
        dump "$build$number" "$name"
    done
done

for sampler in bpf stream ptrace; do
    unspool record --sampler "$sampler" -F 199 -o "$sampler.folded" -- sh /tmp/spin 2>"$sampler.said"
done
for sampler in bpf ptrace; do
    unspool record --sampler "$sampler" -F 199 --wall -o "$sampler.wall.folded" -- tracee sleep
    unspool record --sampler "$sampler" -F 199 -o "$sampler.go.folded" -- calls inline 1000000 clock 100000 allocate 3000
done

LD_BIND_NOT=1 unspool record --sampler ptrace -o resolver.folded -- tracee resolve

# undisturbed NAME COMMAND...: dumps and samples a command that waits for SIGUSR1.
undisturbed() {
    name=$1
    shift
    "$@" >"$name.out" &
    until grep -qs ^ready "$name.out" && grep -q '^State:.S' "/proc/$!/status"; do sleep 0.01; done
    unspool stack --json $! >"$name.json"
    unspool record --sampler ptrace --wall -d 0.5 -p $! -o "$name.folded"
    kill -USR1 $!
    wait
}

undisturbed listen tracee listen
undisturbed write env HOLD=1 transfers write 1

ulimit -c 0
unspool run --threads -- tracee crash 2>crash.report
