#!/usr/bin/env bats
# `unspool inspect`, against what readelf and objdump say of the same files.

load ../support/common
load ../support/stopped

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_targets
}

# library NAME COMPILER ARGUMENT...: has only the code of one source, with no start-up files.
library() {
    "$2" -O2 -D_GNU_SOURCE -shared -fPIC -fno-plt -nostartfiles -o "$1" "$FIXTURES/stopped/tracee.c" "${@:3}"
}

# fact FILE JQ_FILTER
fact() {
    "$UNSPOOL" inspect --json "$1" | jq -r "$2"
}

@test "functions, coverage and frame pointers agree with binutils" {
    for each in 'x86_64 push +%rbp.*mov +%rsp,%rbp' 'aarch64 (mov|add)\tx29, sp'; do
        read -r cpu prologue <<<"$each"
        for keep in -fomit-frame-pointer -fno-omit-frame-pointer; do
            library lib "$cpu-linux-gnu-gcc" "$keep" -fno-reorder-blocks-and-partition
            framed=$("$cpu-linux-gnu-objdump" -d lib | awk -v RS= "/${prologue}/ { n++ } END { print n + 0 }")
            assert_equal "$(fact lib '"\(.functions) \(.frame_pointer_functions)"')" \
                "$(readelf -wf lib | grep -c ' FDE ') $framed"
            assert_equal "$(fact lib .covered_bytes)" \
                $(($(readelf -wf lib | sed -nE 's/.* pc=(.*)\.\.(.*)/+0x\2-0x\1/p' | tr -d '\n')))
            skipping=$(fact lib '.skipping_bytes / .covered_bytes')
            if [[ $keep == -fomit* ]]; then
                assert_true "$framed < 3 && $skipping > 0.9"
            else
                assert_true "$framed > 10 && $skipping < 0.5"
            fi
        done
    done
}

@test "each source of rules is found, and a binary with none says so" {
    library eh gcc
    library debug gcc -g -fno-asynchronous-unwind-tables
    library sframe gcc -Wa,--gsframe
    objcopy -R .eh_frame -R .eh_frame_hdr sframe 2>/dev/null
    library none gcc -fno-asynchronous-unwind-tables
    for each in eh:.eh_frame debug:.debug_frame sframe:.sframe; do
        assert_equal "$(fact "${each%:*}" ".sources[\"${each#*:}\"].covered_bytes / .code_bytes > 0.9")" true
        assert_true "$(fact "${each%:*}" .table_bytes) > 100"
    done
    run -0 "$UNSPOOL" inspect eh none
    assert_matches "$output" 'rules cover 100.0% of the code.*rules cover 0.0% of the code; the rest is inferred'
}

@test "names follow stripping" {
    library lib gcc -g
    assert_equal "$(fact lib '.names | [.named == .probes, .with_lines > .probes * 0.95, .dwarf_units] | @csv')" true,true,1
    strip lib
    assert_equal "$(fact lib '.names | [.named > 0, .named < .probes / 2, .with_lines, .symtab] | @csv')" true,true,0,0
}

@test "shadow-stack markings are read" {
    library marked x86_64-linux-gnu-gcc -fcf-protection=full
    library plain x86_64-linux-gnu-gcc -fcf-protection=none
    library signed aarch64-linux-gnu-gcc -mbranch-protection=standard -mno-outline-atomics
    assert_matches "$("$UNSPOOL" inspect marked plain signed | grep shadow | tr -s ' \n' ' ')" \
        'stack allowed \(markings: IBT, SHSTK\).*not allowed \(markings: none\).*not allowed \(markings: BTI, PAC\)'
}

@test "--rules lists readelf's rows, by name or by address" {
    library lib gcc
    start=$(nm lib | awk '$3 == "share_cpu" { print $1 }')
    readelf -wF lib | awk -v RS= "/pc=$start/" | awk '/^0000/ && !/FDE/ { sub(/^0+/, "0x"); print $1, "cfa=" $2 }' >expected
    assert_true "$(wc -l <expected) > 2"
    diff expected <("$UNSPOOL" inspect --rules share_cpu lib | awk 'NR > 1 { print $1, $2 }')

    read -r address cfa < <(sed -n 2p expected)
    run -0 "$UNSPOOL" inspect --rules "$address" lib
    assert_matches "${lines[0]}" '^share_cpu in lib: .* from .eh_frame$'
    assert_equal "$(awk '/^>/ { print $2, $3 }' <<<"$output")" "$address $cfa"
    run -1 "$UNSPOOL" inspect --rules nothing lib
    assert_matches "$output" 'no function has that name'
}

@test "a stripped Go program has rules, names and frame pointers" {
    [[ -x /usr/bin/gofmt ]] || skip "needs golang-go"
    assert_equal "$(fact /usr/bin/gofmt '[.sources[".gopclntab"].covered_bytes / .code_bytes > 0.99,
        .frame_pointer_functions / .functions > 0.7, .names.with_lines / .names.probes > 0.99] | @csv')" true,true,true
    assert_matches "$("$UNSPOOL" inspect --rules main.main /usr/bin/gofmt)" 'from .gopclntab.* cfa=r?sp\+[1-9]'
}

@test "-p covers each binary of a process, and takes run-time addresses" {
    need_attach
    build_tracee
    start_target "$TRACEE" spin
    diff <(awk '$2 ~ /x/ && $6 != "[vsyscall]" { print $6 }' "/proc/$TARGET/maps") \
        <("$UNSPOOL" inspect --json -p "$TARGET" | jq -r .path)
    pc=$("$UNSPOOL" stack --json "$TARGET" | jq -r '.stacks[0].frames[] | select(.function == "main").pc')
    assert_matches "$("$UNSPOOL" inspect -p "$TARGET" --rules "$pc")" '^main in '
}

@test "a bad file gets one message, and the others are still inspected" {
    library lib gcc -g
    gcc -c -D_GNU_SOURCE "$FIXTURES/stopped/tracee.c" -o object
    objcopy --only-keep-debug lib debug
    head -c 5000 lib >part
    echo text >text
    run -1 --separate-stderr "$UNSPOOL" inspect object debug part text absent lib
    assert_equal "${lines[0]}" lib
    assert_matches "${stderr-}" 'object: not a linked.*debug: a debug file.*part: the file is cut short.*text: not an ELF.*absent: No such'
}
