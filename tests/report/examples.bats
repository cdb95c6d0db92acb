#!/usr/bin/env bats
# Each program in examples/ builds, and shows what it says that it does.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

EXAMPLES=$UNSPOOL_SOURCE/examples

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    ulimit -S -c 0
}

# build COMPILER FILE [ARGUMENT...]
build() {
    "$1" -O2 -g -Wall -Wextra -Wpedantic -Werror -I"$INCLUDE" "$EXAMPLES/$2" "${@:3}" -o example \
        -L"$UNSPOOL_BUILD" -Xlinker -rpath -Xlinker "$UNSPOOL_BUILD" -lunspool -pthread
}

# line_of FILE TEXT
line_of() {
    echo "$1:$(grep -nF "$2" "$EXAMPLES/$1" | cut -d: -f1)"
}

@test "the logger's ids lead to the lines that logged" {
    build gcc logger.c
    ./example | "$UNSPOOL" symbolize >log
    local id
    id=$(sed -n 's/.*no settings.*(stack \([0-9]*\))/\1/p' log)
    assert_matches "$(grep -A2 "^stack $id:" log)" "load_settings at .*$(line_of logger.c 'no settings')"
}

@test "the crash names its line, with the helper found beside the shared library" {
    build gcc crash.c
    run --separate-stderr ./example verbose
    assert_died SEGV
    assert_matches "$stderr" "#0 [^#]* in value_of at [^#]*$(line_of crash.c 'the bug')"
}

@test "the server's trace has every request" {
    build gcc server.c -D_GNU_SOURCE
    ./example trace
    "$UNSPOOL" report trace -o trace.json
    assert_equal "$(jq '[.traceEvents[] | select(.ph == "B" and (.name | startswith("GET")))] | length' trace.json)" 200
    assert_equal "$(jq '[.traceEvents[] | select(.args.name == "worker")] | length' trace.json)" 4
}

@test "the commands on the pages about tracing, logging and crashes run" {
    build gcc server.c -D_GNU_SOURCE
    ./example server.trace
    run_page_commands tracing
    [[ -s server.json && -s events.html && -s time.html ]]

    build gcc logger.c
    ./example >app.log
    cp example libcore.so
    objcopy --only-keep-debug example app.debug
    run_page_commands logging 's|/builds/1.4.2|.|'
    assert_equal "$(grep -c "load_settings at .*$(line_of logger.c 'no settings')" <<<"$output")" 3

    build gcc crash.c
    mv example server
    # shellcheck disable=SC2016 # for the page's shell
    run_page_commands crashes 's/$/ || (($? == 139))/'
    assert_matches "$output" 'end of crash report'
}
