#!/usr/bin/env bats
# PHP's frames, against what debug_backtrace() says.

load ../support/common
load ../support/stopped
load runtimes

PLACES=$FIXTURES/php/places.php

# shellcheck disable=SC2034 # for assert_places
setup() {
    need_x86_64 "PHP is read on x86-64 only"
    cd "$BATS_TEST_TMPDIR" || return
    INTERPRETED='([.]php|d code|[[]internal])(:[0-9]+)?$' LACKING='execute_ex|[[]php]'
}

teardown() {
    end_targets
}

@test "the command has the stacks that it reports" {
    echo "<?php require_once '$PLACES';" >main.php
    for sampler in ptrace bpf; do
        need_sampler "$sampler"
        assert_places "$sampler" 99 php8.2 -n main.php
        assert_whole out.folded 99
    done
}

@test "a fiber's frames lead on to those that resumed it" {
    IN_FIBER=1 assert_places auto 99 php8.2 -n "$PLACES"
}

@test "compiled code has the frames that it reports" {
    assert_places auto 99 php8.2 -n -d zend_extension=opcache -d opcache.enable_cli=1 \
        -d opcache.file_update_protection=0 -d opcache.jit_buffer_size=16M "$PLACES"
    assert_true "$(weight out.folded 'spin;[[]jit]') > 0"
}

@test "a worker of php-fpm, with opcache, has the stacks that it reports" {
    printf '%s\n' '[global]' "error_log = $PWD/log" '[pool]' "listen = $PWD/socket" 'pm = static' \
        'pm.max_children = 1' >fpm.conf
    cat >serve <<'END'
/usr/sbin/php-fpm8.2 -n -F -R -y fpm.conf -d zend_extension=opcache -d opcache.file_update_protection=0 &
until [ -S socket ]; do kill -0 $! || exit; sleep 0.05; done
SCRIPT_FILENAME=$1 REQUEST_METHOD=GET cgi-fcgi -bind -connect socket </dev/null | grep '^{main}'
kill $!
wait
END
    assert_places auto 99 sh serve "$PLACES"
    assert_whole out.folded 99
}

@test "a dump has the frames, live and in a core" {
    need_attach
    start_target php8.2 -n -r 'function rest() { echo "ready\n"; sleep(100); }
        array_map("rest", [1]);'
    wait_until in_state "$TARGET" S
    gdb -nx -batch -p "$TARGET" -ex 'gcore dump' >/dev/null 2>&1
    for subject in "$TARGET" dump; do
        run -0 "$UNSPOOL" stack "$subject"
        assert_matches "$output" '\(php\) sleep.*\(php\) rest at [^:]*:1.*\(php\) array_map.*\(php\) \{main\} at [^:]*:2'
    done
}

@test "an unknown version keeps its native frames, and gets one note" {
    LC_ALL=C sed s/API20220829/API20990101/g /usr/bin/php8.2 >php
    chmod +x php
    run "$UNSPOOL" record -F 999 -o out.folded -- ./php -n "$PLACES"
    assert_equal "$(grep -c 'native frames only, since its PHP is not 8.2' <<<"$output")" 1
    assert_whole out.folded 99
    assert_equal "$(weight out.folded ';spin')" 0
    assert_true "$(weight out.folded execute_ex) > 0"
}
