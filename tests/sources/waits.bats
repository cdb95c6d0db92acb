#!/usr/bin/env bats
# Where threads wait, what wakes them, and which waits are left out.

load ../support/common
load ../support/stopped

WAITS=$BATS_FILE_TMPDIR/waits

setup_file() {
    g++ -O2 -g -pthread -o "$WAITS" "$FIXTURES/record/waits.cc"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_targets
}

# places TABLE: the places that wait, in order.
places() {
    sed -n '/where it waits/,$s/^ *[0-9.]*% *[0-9.]* [mun]*s *[0-9]*  //p' "$1"
}

check_places() {
    need_sampler "$1" --wall
    # On one CPU, the two threads that compute must take turns.
    "$UNSPOOL" record --sampler "$1" --wall -o p.txt -o p.folded -- taskset -c 0 "$WAITS" 0.6
    assert_matches "$(places p.txt | head -1)" '^take_turn, in std::lock_guard'
    assert_matches "$(places p.txt)" 'receive_order, in _*(libc_)?read'
    [[ $(places p.txt) != *compute* ]] || fail "$(<p.txt)"
    assert_matches "$(<p.txt)" 'not blocked, but waiting for a CPU, for [0-9.]+ m?s'
    assert_true "$(weight p.folded ';compute;.*;.waiting for a CPU. ') > 400000"
}

@test "eBPF: the place that waits is the inlined function that takes the lock, and never a busy loop" {
    check_places bpf
}

@test "the stream: the place that waits is the inlined function that takes the lock, and never a busy loop" {
    check_places stream
}

@test "the place that waits is the same with clang's line tables alone" {
    need_sampler auto --off-cpu
    clang++ -O2 -gline-tables-only -w -pthread -o waits "$FIXTURES/record/waits.cc"
    "$UNSPOOL" record --off-cpu -o p.txt -- ./waits 0.5
    assert_matches "$(places p.txt | head -1)" '^take_turn, in '
}

@test "each wait shows what ended it: the lock's holder, a writer, or an interrupt" {
    need_sampler bpf
    "$UNSPOOL" record --off-cpu --wakers -o p.folded -o p.txt -- "$WAITS" 1
    assert_share p.folded ';.woken by.;waits;_start;.*;main;send_order;' ';receive_order;' 85
    assert_share p.folded ';.woken by.;waits;.*;(hold_for_long|take_turn);.*mutex_unlock' ';take_turn;.*mutex_lock' 85
    assert_share p.folded ';.woken by.;.interrupt.;[^;]*_.k.;.*hrtimer_wakeup_.k. ' ';hold_for_long;usleep;' 85
    assert_equal "$(weight p.folded 'compute|waiting for a CPU|bpf_trace')" 0
    assert_matches "$(<p.txt)" 'take_turn, in .*woken by hold_for_long'
    assert_whole p.folded 99
}

@test "with wakers, wall time is still each thread's time, and a stranger gives only its name" {
    need_sampler bpf
    mkfifo pipe
    cat pipe <>pipe >/dev/null 3>&- &
    local reader=$!
    end_later "$reader"
    "$UNSPOOL" record --wall --wakers -d 1 -p "$reader" -o p.folded 2>said 3>&- &
    local recorder=$!
    wait_until is_sampling "$recorder"
    for _ in 1 2 3; do sleep 0.1 && echo | tee pipe; done
    wait "$recorder"
    assert_share p.folded ';.woken by.;tee;[^;]*_.k.;' ';.woken by.;' 100
    assert_true "$(weight p.folded 'waiting for a CPU') > 0"
    assert_true "($(weight p.folded) / 1e6 - $(sed -n 's/.* samples in \([0-9.]*\) s.*/\1/p' said)) ^ 2 < 0.1 ^ 2"
}

@test "a wait has the same leaf whether it began before we attached or after" {
    need_sampler bpf
    sh -c 'sleep 0.7; sleep 100' 3>&- &
    end_later $!
    end_later "$(wait_until pgrep -P $!)"
    "$UNSPOOL" record --off-cpu -d 1.2 -p $! -o p.folded
    end_later "$(pgrep -P $!)"
    assert_equal "$(grep nanosleep_.k p.folded | sed 's/.*;//; s/ .*//' | sort -u | wc -l)" 1
}

@test "waits are left out by their length, or by state" {
    need_sampler bpf
    "$UNSPOOL" record --off-cpu --min-wait 15ms --max-wait 0.9s -o p.folded -- "$WAITS" 1
    assert_equal "$(weight p.folded stay_idle)" 0
    assert_true "$(weight p.folded receive_order) > 500000 && $(weight p.folded 'hold_for_long;usleep') > 0"
    "$UNSPOOL" record --off-cpu --min-wait 0.45s -o p.folded -- "$WAITS" 0.6
    assert_share p.folded ';stay_idle;' . 60

    # The parent of a vfork waits in state D, and its child in S.
    echo 'int main(void) { if (!vfork()) { usleep(200000); _exit(0); } return usleep(100000); }' |
        gcc -include unistd.h -x c -o forker -
    "$UNSPOOL" record --off-cpu --wait-state D -o p.folded -- ./forker
    assert_true "$(weight p.folded vfork) >= 200000 && $(weight p.folded nanosleep) == 0"
}

@test "options for waits that can't work are refused" {
    local arguments
    for arguments in '--max-wait 1s' '--off-cpu --min-wait 5' '--off-cpu --min-wait 2s --max-wait 1s' \
        '--wakers' '--off-cpu --wait-state Z' '--off-cpu --wait-state D --sampler stream' '--no-children'; do
        # shellcheck disable=SC2086
        run -2 "$UNSPOOL" record $arguments -- true
    done
    run -1 "$UNSPOOL" record --sampler ptrace --off-cpu --max-wait 1s -- true
}
