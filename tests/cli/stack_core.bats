#!/usr/bin/env bats
# `unspool stack` on cores that are compressed, damaged, moved or from the other CPU.

load ../support/common
load ../support/stopped

setup_file() {
    has_kernel_cores || return 0
    cd "$BATS_FILE_TMPDIR" || return
    build_tracee
    (with_cores "$TRACEE" crash >/dev/null) || mv core* whole
    "$UNSPOOL" stack whole >expected
}

setup() {
    need_kernel_cores
    cd "$BATS_TEST_TMPDIR" || return
    WHOLE=$BATS_FILE_TMPDIR/whole EXPECTED=$BATS_FILE_TMPDIR/expected
}

# segment_offset TYPE: where the first one starts in the whole core.
segment_offset() {
    echo $(($(readelf -lW "$WHOLE" | awk -v type="$1" '$1 == type { print $2; exit }')))
}

# Fails unless each stack in `dump.json` is whole and right, or a marked part of the right one.
assert_no_wrong_frame() {
    "$UNSPOOL" stack --json "$WHOLE" | jq -e --slurpfile damaged dump.json '
        def by_thread: [.stacks[] | {key: "\(.threads[].tid)", value: {truncated, pcs: [.frames[] | select(.inlined | not).pc]}}];
        (by_thread | from_entries) as $truth | $damaged[0] | by_thread |
        all(.value.pcs == $truth[.key].pcs[:if .value.truncated then .value.pcs | length else null end])'
}

@test "the thread that crashed comes first, with its signal and line" {
    line=$(grep -n 'return \*nowhere' "$FIXTURES/stopped/tracee.c" | cut -d: -f1)
    run -0 --separate-stderr "$UNSPOOL" stack "$WHOLE"
    assert_matches "${lines[0]}" '^core of pid [0-9]+ \(tracee\): 4 threads'
    assert_matches "${lines[1]}" '^thread [0-9]+, took SIGSEGV$'
    assert_matches "${lines[2]}" "#0 .* crash at .*tracee.c:$line$"
    refute_matches "$output" truncated
    assert_equal "${stderr-}" ''
}

@test "a core reads the same under zstd, in one frame or several" {
    zstd -q "$WHOLE" -o one.zst
    { head -c 5000 "$WHOLE" | zstd; tail -c +5001 "$WHOLE" | zstd --long=28; } >several.zst
    diff "$EXPECTED" <("$UNSPOOL" stack one.zst 2>&1)
    diff "$EXPECTED" <("$UNSPOOL" stack several.zst 2>&1)
}

@test "a stack in a large heap is read under zstd too" {
    (with_cores "$TRACEE" crash_in_heap >/dev/null) || mv core* dump
    zstd -q1 dump
    run -0 "$UNSPOOL" stack dump.zst
    assert_matches "$output" 'crash_there'
    refute_matches "$output" truncated
    assert_equal "$output" "$("$UNSPOOL" stack dump)"
}

@test "a binary with no build id, whose headers have moved as BOLT moves them, is known" {
    TRACEE=moved.so build_tracee gcc -Wl,--build-id=none -shared -fPIC
    gcc -o program -L. -l:moved.so -Wl,-rpath,"$PWD"
    size=$(stat -c %s moved.so)
    tail -c +65 moved.so | head -c 2000 >headers
    cat headers >>moved.so
    printf '%b' "$(printf '\\x%02x' $((size & 255)) $((size >> 8 & 255)) $((size >> 16)))" |
        dd of=moved.so bs=1 seek=32 conv=notrunc status=none
    (with_cores ./program crash >/dev/null) || mv core* dump
    run -0 "$UNSPOOL" stack dump
    assert_matches "$output" 'crash at .*main at '
    refute_matches "$output" 'truncated|unspool:'
    TRACEE=moved.so build_tracee gcc -Wl,--build-id=none -shared -fPIC -O1
    assert_matches "$("$UNSPOOL" stack dump 2>&1)" 'moved.so is not the build that ran'
}

@test "a cut core gives what is left, and says what is missing" {
    size=$(stat -c %s "$WHOLE") loads=$(segment_offset LOAD)
    for keep in $((loads / 2)) "$loads" $((size / 3)) $((size * 2 / 3)) $((size - 20000)); do
        head -c "$keep" "$WHOLE" >part
        "$UNSPOOL" stack --json part >dump.json 2>messages
        grep "cut short: it has $keep of its $size bytes" messages
        assert_no_wrong_frame
    done
    head -c $(($(segment_offset NOTE) + 600)) "$WHOLE" >part
    run -0 "$UNSPOOL" stack part
    assert_matches "$output" '\[truncated\].*break off after thread 1'

    head -c 700 "$WHOLE" >part
    run -1 "$UNSPOOL" stack part
    assert_matches "$output" "^unspool: part: .*cut short"
}

@test "a cut or damaged zstd stream gives what comes before" {
    zstd -q "$WHOLE" -o whole.zst
    head -c -300 whole.zst >part.zst
    "$UNSPOOL" stack --json part.zst >dump.json
    assert_matches "$(jq -r '.problems[0]' dump.json)" 'cut short'
    assert_no_wrong_frame
    { head -c 200000 "$WHOLE" | zstd; echo rubbish; } >bad.zst
    "$UNSPOOL" stack --json bad.zst >dump.json
    assert_matches "$(jq -r '.problems[0]' dump.json)" 'cannot be read to its end'
    assert_no_wrong_frame
}

@test "a rebuilt binary is refused by its build id, and --sysroot finds the right one" {
    cp "$TRACEE" program
    (with_cores ./program crash >/dev/null) || mv core* dump
    mkdir -p "tree$PWD" flat
    cp program "tree$PWD"
    cp program flat
    TRACEE=program build_tracee gcc -O1
    id=$(readelf -n flat/program | awk '/Build ID/ { print $3 }')
    run -0 "$UNSPOOL" stack dump
    assert_matches "$output" "program is not the build that ran \(build id $id\)"
    assert_matches "$output" truncated
    refute_matches "$output" tracee.c
    rm program
    assert_matches "$("$UNSPOOL" stack dump 2>&1)" "program is missing \(build id $id\)"
    for sysroot in tree flat; do
        run -0 "$UNSPOOL" stack --sysroot "$sysroot" dump
        assert_matches "$output" 'crash at .*main at '
        refute_matches "$output" 'truncated|unspool:'
    done
}

@test "a stack overflow is whole, with its recursion folded" {
    (with_cores "$TRACEE" overflow >/dev/null) || mv core* dump
    run -0 "$UNSPOOL" stack dump
    assert_matches "$output" 'recurse at .*the same frame [0-9]{4,} more times.* main at .*_start'
    assert_true "${#lines[@]} < 20"
}

@test "an AArch64 core from qemu-user is read, with signed return addresses" {
    TRACEE=arm build_tracee aarch64-linux-gnu-gcc -mbranch-protection=standard -fomit-frame-pointer
    # The filter is for the core that qemu then leaves of itself.
    (echo 0 >/proc/self/coredump_filter
        with_cores qemu-aarch64 -s 512k -cpu max,pauth-impdef=on -L /usr/aarch64-linux-gnu ./arm crash) || true
    "$UNSPOOL" stack --json --sysroot /usr/aarch64-linux-gnu qemu_arm*.core >dump.json
    assert_equal "$(jq -r .cpu dump.json)" AArch64
    folded_stacks <dump.json >stacks
    grep -E '^1;_start;.*;main;crash 1$' stacks
    assert_equal "$(awk '/;idle/ && !/truncated/ { n += $NF } END { print n }' stacks)" 3
}

@test "what is not a core gets one message" {
    : >empty
    mkfifo pipe
    for each in "empty:not an ELF file" "$TRACEE:not a core dump" "pipe:a regular file" "absent:No such file"; do
        run -1 "$UNSPOOL" stack "${each%%:*}"
        assert_matches "$output" "^unspool: .*${each%%:*}: .*${each#*:}"
        assert_equal "${#lines[@]}" 1
    done
}
