#!/usr/bin/env bats
# A dump's frames, against addr2line, and named later by `unspool symbolize`.

# shellcheck source=tests/support/common.bash
source "$BATS_TEST_DIRNAME/../support/common.bash"
# shellcheck source=tests/support/stopped.bash
source "$BATS_TEST_DIRNAME/../support/stopped.bash"

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    need_attach
    cat >waiter.c <<'END'
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static inline __attribute__((always_inline)) void wait_inline(void) {
    puts("ready"), fflush(stdout);
    for (;;) pause();
}
static void handler(int number) { wait_inline(); }
int main(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    return 0;
}
END
}

teardown() {
    end_targets
}

# dump_stripped [FLAG...]: leaves dump.txt and dump.json, and the whole program in symbols/.
dump_stripped() {
    mkdir -p symbols
    gcc -O2 -g "$@" waiter.c -o symbols/waiter
    strip symbols/waiter -o waiter
    start_target ./waiter
    wait_until in_state "$TARGET" S
    "$UNSPOOL" stack "$TARGET" >dump.txt
    "$UNSPOOL" stack --json "$TARGET" >dump.json
}

@test "a stripped frame shows the address that addr2line wants" {
    dump_stripped
    assert_matches "$(<dump.txt)" '#1 +0x[0-9a-f]+ waiter\+(0x[0-9a-f]+) \(/[^ ]*/waiter\+(0x[0-9a-f]+)\) \(BuildId: '
    assert_equal "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
    assert_matches "$(addr2line -e symbols/waiter "${BASH_REMATCH[1]}")" 'waiter.c:6( |$)'
}

@test "a dump is named later, as text and as JSON, with a build id or without" {
    for id in sha1 none; do
        dump_stripped -Wl,--build-id=$id
        run -0 "$UNSPOOL" symbolize --debug-dir symbols dump.txt
        assert_matches "$output" '#1 [^#]* wait_inline at [^#]*waiter.c:6[^#]*#1 [^#]* handler at [^#]*waiter.c:8'
        assert_matches "$output" ' main at [^#]*waiter.c:11'

        # The same frames as if the names had been there.
        "$UNSPOOL" symbolize --debug-dir symbols dump.json >later.json
        local named='[.stacks[0].frames[] | select(.file // "" | endswith("waiter.c"))
                      | "\(.function):\(.line):\(.inlined)"] | join(" ")'
        assert_equal "$(jq -r "$named" later.json)" 'wait_inline:6:true handler:8:false main:11:false'
        "$UNSPOOL" symbolize --debug-dir symbols later.json | cmp - later.json
        end_targets
    done
}

@test "a signal trampoline is named by its own address" {
    need_x86_64 "elsewhere the trampoline is the kernel's"
    dump_stripped -static
    assert_matches "$("$UNSPOOL" symbolize --debug-dir symbols dump.txt)" ' __restore_rt '
    assert_matches "$("$UNSPOOL" symbolize --debug-dir symbols dump.json)" '"__restore_rt"'
    start_target symbols/waiter
    wait_until in_state "$TARGET" S
    assert_matches "$("$UNSPOOL" stack "$TARGET")" ' __restore_rt '
}

@test "a dump's lines from release 0.1.0 pass through the filter unchanged" {
    printf '%s\n' '  #0   0x564fb0bac6e1 crash at ./server.c:245' \
        '  #1        (inlined) f(int) at ./server.cc:1' \
        '  #4   0x564fb0bac351 server+0x1330 in /srv/server [inferred]' >old.txt
    "$UNSPOOL" symbolize old.txt | cmp - old.txt
}
