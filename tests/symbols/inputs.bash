# The large binaries that both the tests and the benchmarks name, and addresses in them.
# shellcheck disable=SC2034 # the variables are for those who source this

LIBC=$(realpath "$(gcc -print-file-name=libc.so.6)")
# Optimised C++ that comes with gcc, and that Debian ships with all its DWARF.
LARGE_CXX=$(realpath "$(gcc -print-file-name=libasan.so)")

# debug_file_of BINARY: its place under /usr/lib/debug. Fails if it is not installed.
debug_file_of() {
    local id
    id=$(readelf -n "$1" 2>/dev/null | awk '/Build ID/ { print $3; exit }')
    ls "/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug" 2>/dev/null
}

# build_rust OUTPUT [FLAG...]: a program that takes in much of the standard library's DWARF.
build_rust() {
    PATH=/usr/bin:$PATH rustc -g -O "${@:2}" -o "$1" "$UNSPOOL_SOURCE/tests/fixtures/symbols/words.rs"
}

# build_lto OUTPUT: C++ and this project's own C, with calls inlined from one unit into another.
build_lto() {
    local src=$UNSPOOL_SOURCE/src
    clang -g -O2 -flto -fuse-ld=lld -shared -fPIC -D_GNU_SOURCE -I"$src" -I"$src/../include" \
        -o "$1" "$src"/image/*.c "$src"/rules/{cfi*,row}.c "$UNSPOOL_SOURCE/tests/fixtures/symbols/words.cc"
}

# text_range BINARY: the start and size of .text, in decimal.
text_range() {
    local start size
    read -r start size < <(readelf -SW "$1" 2>/dev/null |
        sed -n 's/.*\] \.text  *[A-Z]*  *\([0-9a-f]*\) [0-9a-f]* \([0-9a-f]*\) .*/\1 \2/p')
    echo $((16#$start)) $((16#$size))
}

# random_addresses BINARY COUNT SEED
random_addresses() {
    text_range "$1" | awk -v count="$2" -v seed="$3" \
        '{ srand(seed); while (count--) printf "0x%x\n", $1 + int(rand() * $2) }'
}

all_addresses() {
    text_range "$1" | awk '{ for (i = 0; i < $2; i++) printf "0x%x\n", $1 + i }'
}
