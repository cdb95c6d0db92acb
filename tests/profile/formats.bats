#!/usr/bin/env bats
# Each format, as other tools read and write it.

load ../support/common

SAVED=$BATS_TEST_DIRNAME/saved
SERVE='void app::Server<std::vector<int> >::serve(Request const&) const'
# The example's hostile name, once its invalid byte and control characters are spelled out.
NASTY="</script><img src=x onerror=alert(1)>a;b \"q\" 'r' &amp; ]]> \\ \\xff\\x1b\\x0a."

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    "$UNSPOOL_BUILD/tests/profile_example" >example.pb.gz
}

need_go() {
    command -v go >/dev/null || skip "needs go"
    export PPROF_TMPDIR=$BATS_TEST_TMPDIR
}

# The lines of "self total function", in the file's own unit, by Go's pprof and by us.
go_functions() {
    go tool pprof -top -nodefraction=0 -symbolize=none "$@" 2>/dev/null |
        awk 'listing { print $1 + 0, $4 + 0, $6 } /flat%/ { listing = 1 }' | sort
}

our_functions() {
    "$UNSPOOL" report -o - "$@" | "$UNSPOOL" report --top 0 - |
        awk 'listing { print $2, $4, $NF } /self.*total/ { listing = 1 }' | sort
}

# A sanitizer's shadow memory would not fit under any cap.
is_sanitized() {
    grep -qa __asan_init "$UNSPOOL"
}

# capped KIB COMMAND...
capped() (
    is_sanitized || ulimit -v "$1"
    exec "${@:2}"
)

# refused FILE REGEX
refused() {
    run -1 capped 1500000 "$UNSPOOL" report "$1" -o out.html
    assert_matches "$output" "^unspool: cannot read $1: .*$2"
    [[ ${#lines[@]} == 1 && ! -e out.html ]]
}

@test "files of the first version still open, and mean what they meant" {
    for file in example.pb.gz "$SAVED/v1.pb.gz" "$SAVED/v1.html"; do
        run -0 "$UNSPOOL" report "$file" -o -
        assert_equal "$output" "python3;<module>;compiled 190000
python3;[truncated];${NASTY//;/；} 10000
server;main;$SERVE;parse 600000
server;main;$SERVE;write;vfs_write_[k] 200000
server;main;wait 400000"
        run -0 "$UNSPOOL" report "$file"
        assert_matches "$output" '1002 samples, 1.40 s of wall, 99.0% whole stacks, 3 lost'
    done
}

@test "files of version 2 still open, with their measures and shared roots" {
    local root
    root="[unknown];main$(printf ';recurse%.0s' {1..200})"
    for file in "$SAVED"/v2.{pb.gz,html}; do
        assert_equal "$("$UNSPOOL" report "$file" -o -)" "$root;large 33554432"$'\n'"$root;small 1572960"
        assert_matches "$("$UNSPOOL" report --measure alloc_objects "$file")" '5 samples, 24579 of alloc_objects'
    done
}

@test "go tool pprof reads our totals, lines, inlining and labels" {
    need_go
    run -0 go tool pprof -top -lines -unit=ms example.pb.gz
    assert_matches "$output" 'of 1400ms total'
    assert_matches "$output" '600ms [^m]* 600ms [^m]* parse parse.h:7 \(inline\)'
    assert_matches "$output" ' 0 [^m]* 200ms [^m]*serve\(Request const&\) const server.cc:30'
    assert_matches "$output" ' 0 [^m]* 10ms [^m]* \[truncated\]'
    run -0 go tool pprof -top -sample_index=samples -tagfocus=thread=worker example.pb.gz
    assert_matches "$output" 'accounting for 800, [0-9.]*% of 1002 total'
}

@test "we read Go's CPU and heap profiles with the figures that go tool pprof gives" {
    need_go
    go run "$FIXTURES/profile/profiled.go"
    run -0 our_functions cpu.pb.gz
    assert_matches "$output" main.mix
    assert_equal "$output" "$(go_functions -sample_index=samples cpu.pb.gz)"
    assert_matches "$("$UNSPOOL" report --tree cpu.pb.gz)" 'main.mix \[inlined\]'
    assert_equal "$(our_functions heap.pb.gz)" "$(go_functions -unit=bytes heap.pb.gz)"
    assert_equal "$(our_functions --measure alloc_objects heap.pb.gz)" \
        "$(go_functions -sample_index=alloc_objects heap.pb.gz)"
    run -1 "$UNSPOOL" report --measure nonsense heap.pb.gz
    assert_matches "$output" "does not measure 'nonsense', but alloc_objects, alloc_space"

    "$UNSPOOL" report cpu.pb.gz -o again.pb.gz
    assert_equal "$(go_functions -lines -tagfocus=job=spin again.pb.gz)" \
        "$(go_functions -lines -tagfocus=job=spin cpu.pb.gz)"
}

@test "pprof keeps its main binary first, and its samples apart from other counts" {
    need_go
    {
        printf '\x0a\x04\x08\x01\x10\x02\x0a\x04\x08\x03\x10\x02' # samples/count, cycles/count
        printf '\x12\x08\x08\x01\x08\x02\x10\x03\x10\x64'         # 3 samples, 100 cycles
        printf '\x1a\x04\x08\x01\x28\x04\x1a\x04\x08\x02\x28\x05' # mappings: app, lib
        printf '\x22\x04\x08\x01\x10\x02\x22\x04\x08\x02\x10\x01' # locations: in lib, in app
        printf '\x32\x00\x32\x07samples\x32\x05count\x32\x06cycles\x32\x03app\x32\x03lib'
    } | gzip >theirs.pb.gz
    "$UNSPOOL" report theirs.pb.gz -o ours.pb.gz
    run -0 go tool pprof -top -symbolize=none -sample_index=samples ours.pb.gz
    assert_matches "$output" 'File: app'
    assert_matches "$output" 'of 3 total'
    run -0 go tool pprof -top -symbolize=none -sample_index=cycles ours.pb.gz
    assert_matches "$output" 'of 100 total'
}

@test "numeric labels, and each value of a repeated label, survive a conversion" {
    need_go
    {
        printf '\x0a\x04\x08\x01\x10\x02\x22\x02\x08\x01\x12\x18\x08\x01\x10\x01' # one sample, with
        printf '\x1a\x04\x08\x03\x10\x04\x1a\x04\x08\x03\x10\x05' # job=a, job=b
        printf '\x1a\x06\x08\x06\x18\x40\x20\x07'                 # and size=64 bytes
        printf '\x32\x00\x32\x07samples\x32\x05count\x32\x03job\x32\x01a\x32\x01b\x32\x04size\x32\x05bytes'
    } | "$UNSPOOL" report - -o ours.pb.gz
    assert_matches "$(go tool pprof -raw -symbolize=none ours.pb.gz)" 'job\.2:\[b] job:\[a] size:\[64 bytes]'
}

# foreign_pprof UNIT DROP KEEP: one sample of 7 UNIT, in main > work > alloc > grow > refill.
foreign_pprof() {
    local id text
    printf '\x0a\x04\x08\x01\x10\x02\x38\x03\x40\x04\x12\x09\x0a\x05\x09\x08\x07\x06\x05\x10\x07'
    for id in 9 8 7 6 5; do # its location, its function and its name's place
        printf '%b' "\x22\x06\x08\x0$id\x22\x02\x08\x0$id\x2a\x04\x08\x0$id\x10\x0$id"
    done
    for text in '' space "$@" main work alloc grow refill; do
        printf '\x32%b%s' "\x$(printf %02x ${#text})" "$text"
    done
}

@test "frames that a pprof file says to drop go, as in go tool pprof" {
    need_go
    for patterns in 'alloc|grow none' 'alloc|grow alloc' 'main|refill none' 'allo none'; do
        foreign_pprof count "${patterns% *}" "${patterns#* }" | gzip >theirs.pb.gz
        assert_equal "$(our_functions theirs.pb.gz)" "$(go_functions theirs.pb.gz)"
    done
    foreign_pprof count '(' none >bad.pb
    refused bad.pb 'not a usable regular expression'
}

@test "pprof's other units become nanoseconds and bytes" {
    assert_matches "$(foreign_pprof megabytes none none | "$UNSPOOL" report -)" '7.00 MiB of space'
    assert_matches "$(foreign_pprof ms none none | "$UNSPOOL" report -)" '7.00 ms of space'
}

@test "a file of ours that go tool pprof has rewritten keeps its stacks" {
    need_go
    go tool pprof -proto -symbolize=none -output again.pb.gz example.pb.gz
    assert_equal "$("$UNSPOOL" report again.pb.gz -o -)" \
        "$("$UNSPOOL" report example.pb.gz -o - | sed 's/_\[k\]//')"
}

@test "a comparison saved as pprof is a difference to go tool pprof, and a comparison to us" {
    need_go
    echo 'p;a 1000' >before.folded
    echo 'p;a 1300' >after.folded
    "$UNSPOOL" diff --absolute {before,after}.folded -o both.pb.gz -o both.txt
    assert_equal "$(go_functions both.pb.gz)" '300 300 a'
    assert_equal "$("$UNSPOOL" report both.pb.gz)" "$(<both.txt)"
}

@test "the SVG is well-formed, and its names are text" {
    "$UNSPOOL" report example.pb.gz -o a.svg
    run -0 xmllint --xpath '//*[@id="boxes"]/*[starts-with(*[1], "</script>")]/*[1]' a.svg
    assert_equal "$(xmllint --xpath 'string(/*)' - <<<"$output")" "$NASTY"$'\n''10.0 ms, 0.71%'
    assert_equal "$(xmllint --xpath 'count(//*[local-name()="script" or local-name()="img"])' a.svg)" 1
}

@test "of several functions of one name, the heaviest gives the colour in the SVG" {
    printf 'p;%s\n' 'f_[j];g_[i] 1' 'f_[j];g_[j];a 1' 'f;g 49' 'f;g;a 49' | "$UNSPOOL" report - -o namesakes.svg
    printf 'p;%s\n' 'f;g 50' 'f;g;a 50' | "$UNSPOOL" report - -o plain.svg
    cmp namesakes.svg plain.svg
}

@test "Firefox Profiler JSON has each thread's stacks, times and weights" {
    "$UNSPOOL" report example.pb.gz -o a.json.gz
    # shellcheck disable=SC2016 # jq's variables
    run -0 jq -r '.shared as $t | .threads[]
        | def names: if . == null then [] else ($t.stackTable.prefix[.] | names)
            + [$t.stringArray[$t.funcTable.name[$t.frameTable.func[$t.stackTable.frame[.]]]][:9]] end;
        "\(.name) \(.samples.weight | add) \(.samples.time[-1]) \(.samples.stack[-1] | names | join(" "))"' \
        <(gzip -dc a.json.gz)
    assert_equal "$(sort <<<"$output")" 'idler 400 100 main wait
python3 200 999 [truncate </script>
worker 800 799 main void app: write vfs_write'
}

@test "a Chrome trace has each thread's stacks and times, and splits a wait into ticks" {
    "$UNSPOOL" report example.pb.gz -o a.json
    # shellcheck disable=SC2016 # jq's variables
    run -0 jq -r '.traceEvents | group_by(.tid)[] | map(select(.name == "ProfileChunk").args.data) as $data
        | INDEX($data[].cpuProfile.nodes[]?; .id) as $nodes | [$data[].cpuProfile.samples[]?] as $leaves
        | def names: $nodes[tostring] | if .parent then (.parent | names) + [.callFrame.functionName[:9]] else [] end;
        "\(map(select(.name == "thread_name"))[0].args.name) \($leaves | length - 1) \([$data[].timeDeltas[]?] | add) \($leaves[-2] | names | join(" "))"' a.json
    assert_equal "$output" 'worker 800 800000 main app::Serv write vfs_write
idler 400 400000 main wait
python3 200 1000000 [truncate </script>'
}

# The leaves that Perfetto's JsonTraceTokenizer takes: those of any sample event with no startTime.
perfetto_leaves() {
    # shellcheck disable=SC2016 # jq's variables
    jq -r '[.traceEvents[] | select(.ph == "P").args.data | select(has("startTime") | not).cpuProfile]
        | INDEX(.[].nodes[]?; .id) as $nodes | .[].samples[] | $nodes[tostring].callFrame.functionName[:9]' "$1" |
        sort | uniq -c | xargs
}

@test "Perfetto counts only real samples in a Chrome trace" {
    "$UNSPOOL" report example.pb.gz -o a.json
    assert_equal "$(perfetto_leaves a.json)" '10 </script> 190 compiled 600 parse 200 vfs_write 400 wait'
}

@test "a Chrome trace of counts says that they are not time" {
    "$UNSPOOL" report - -o a.json <<<'p;f 7'
    assert_matches "$(<a.json)" 'p \(not time: 1 ms stands for 1 of samples\)'
}

@test "tables carry no control characters from names" {
    "$UNSPOOL" report example.pb.gz -o a.txt -o a.tree
    for file in a.txt a.tree; do
        assert_equal "$(grep -cF "$NASTY" $file)" 3
        refute_matches "$(<$file)" $'\e'
    done
}

@test "a semicolon in a name survives folded text" {
    "$UNSPOOL" report example.pb.gz -o a.folded
    "$UNSPOOL" report a.folded | grep -F "$NASTY"
    assert_equal "$("$UNSPOOL" report a.folded -o -)" "$(<a.folded)"
}

@test "folded text reads the same however it was saved" {
    local clean=$'p;a b;c_[k] 3\np;d 4'
    printf '\xef\xbb\xbfp;a b;c_[k] 3\r\n\r\np;d 4\r\n' >windows
    printf '# a comment\n\n  p;a b;c_[k]\t 1 \np;d 4\np;a b;c_[k] 2' >typed
    printf 'p;a b;c_[k] 3\rp;d 4\r' >returns
    iconv -t UTF-16 <<<"$clean" >wide
    gzip <<<"$clean" >zipped
    for file in windows typed returns wide zipped; do
        assert_equal "$("$UNSPOOL" report $file -o -)" "$clean"
    done
}

@test "a stack 100,000 deep goes through every format" {
    { printf p; seq -f ';f%.0f' 100000 | tr -d '\n'; echo ' 1'; } >deep.folded
    "$UNSPOOL" report deep.folded --output=a.{html,svg,json,json.gz,tree,txt}
    "$UNSPOOL" report a.html -o - | cmp - deep.folded
}

@test "input that is cut or corrupt gets one clear error" {
    head -c 300 example.pb.gz >short.gz
    refused short.gz 'cut short or corrupt'
    gzip -dc example.pb.gz | head -c 900 >short.pb
    refused short.pb 'cut short or corrupt'
    "$UNSPOOL" report example.pb.gz -o a.html
    head -c "$(($(grep -abo H4sI a.html | cut -d: -f1) + 100))" a.html >short.html
    refused short.html 'cut short or corrupt'
    echo '<!DOCTYPE html><p>' >other.html
    refused other.html 'no profile'
    printf 'p;a 1\np;b' >short.folded
    refused short.folded 'line 2: expected folded stacks'
    printf 'p;a 1 2\np;b 3 0\n' >both.folded
    refused both.folded 'two numbers'
    printf 'p;a 9223372036854775807\np;b 1\n' >huge.folded
    refused huge.folded '63 bits'
    refused "$UNSPOOL" 'not a profile'
    "$UNSPOOL" report example.pb.gz -o a.json.gz -o a.svg
    refused a.json.gz 'JSON, which is only written'
    refused a.svg 'a picture'
    { foreign_pprof count none none; printf '\x2a\x02\x08\x05'; } >twice.pb
    refused twice.pb 'have one id'
    refused missing 'No such file'
    refused . 'Is a directory'
    { gzip -dc example.pb.gz; printf '\xc2\x3e\x02\x08\x03'; } >newer.pb
    refused newer.pb 'version 3 of the format; upgrade'
}

@test "input that is too large gets one clear error" {
    truncate -s 2G sparse
    refused sparse 'over the limit of 1024 MiB'
    head -c 16M /dev/zero | gzip >member
    for _ in {1..70}; do cat member; done >bomb.gz
    refused bomb.gz 'expands past the limit'
    { head -c 2M /dev/zero | tr '\0' ';'; echo ' 1'; } >deep.folded
    refused deep.folded 'over the limit of 1000000 frames'
}

@test "a profile that does not fit in memory gets an error, not an abort" {
    if is_sanitized; then skip "a sanitizer cannot run under a cap"; fi
    # One more record, of 4 million times.
    {
        gzip -dc example.pb.gz
        printf '\x12\x90\x80\x80\x02\x12\x08\x80\x80\x80\x02\x80\x80\x80\x02\xc2\x3e\x80\x80\x80\x02'
        head -c 4M /dev/zero
    } >many.pb
    assert_matches "$("$UNSPOOL" report many.pb)" '4195306 samples'
    run -1 capped 150000 "$UNSPOOL" report many.pb
    assert_equal "$output" 'unspool: there is not enough memory for a profile this large'
}
