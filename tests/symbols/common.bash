# What the tests of `unspool symbolize` share.
# shellcheck source=tests/support/common.bash
source "${BASH_SOURCE[0]%/*}/../support/common.bash"
# shellcheck source=tests/symbols/inputs.bash
source "${BASH_SOURCE[0]%/*}/inputs.bash"

SOURCES=$FIXTURES/symbols

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    export XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache
}

# build OUTPUT COMPILER [FLAG...]: the program of two units.
build() {
    "$2" -g -O2 "${@:3}" -o "$1" "$SOURCES/first.c" "$SOURCES/second.c"
}

# address_of BINARY SYMBOL [OFFSET]
address_of() {
    printf '0x%x\n' $((16#$(nm "$1" | awk -v name="$2" '$3 == name { print $1; exit }') + ${3:-0}))
}

# line_of FILE MARK: the number of the fixture's line that ends in "line: MARK".
line_of() {
    grep -n "line: $2 " "$SOURCES/$1" | cut -d: -f1
}

# describe BINARY [OPTION...]: all that we say of every address, messages too.
describe() {
    all_addresses "$1" | "$UNSPOOL" symbolize --json -e "$@" 2>&1
}

# assert_same_names REFERENCE BINARY [OPTION...]
assert_same_names() {
    describe "$1" >reference.json
    grep -q '"innermost".*"middle".*"first"' reference.json
    all_addresses "$1" | "$UNSPOOL" symbolize --json -e "${@:2}" &>actual.json
    cmp -s reference.json actual.json || fail "$(diff reference.json actual.json | grep -m2 '^>')"
}

# agrees_with_llvm BINARY [SYMBOL_FILE] < ADDRESSES
agrees_with_llvm() {
    node "$UNSPOOL_SOURCE/tests/symbols/compare.mjs" "$UNSPOOL" "$1" "${2:-$1}" | tee verdict
    grep -q $'^0\tunexplained' verdict
    grep -q $'^[1-9][0-9]*\tchains with inlined calls' verdict
}

# split_off BINARY DEBUG_FILE: moves the DWARF and the symbols out.
split_off() {
    mkdir -p "$(dirname "$2")"
    objcopy --only-keep-debug "$1" "$2"
    strip "$1"
}

# by_build_id BINARY: its debug file's path under a debug directory.
by_build_id() {
    readelf -n "$1" | sed -n 's|.*Build ID: \(..\)\(.*\)|.build-id/\1/\2.debug|p'
}

# overwrite FILE OFFSET COUNT: with bytes of 0xff.
overwrite() {
    head -c "$3" /dev/zero | tr '\0' '\377' |
        dd of="$1" seek="$2" oflag=seek_bytes conv=notrunc status=none
}

# section_offset FILE NAME
section_offset() {
    echo $((16#$(objdump -h "$1" | awk -v name="$2" '$2 == name { print $6 }')))
}
