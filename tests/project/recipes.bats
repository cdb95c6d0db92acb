#!/usr/bin/env bats
# Runs the commands of docs/recipes.md, which must print the lines that it shows, but for numbers.

load ../support/common
load ../sources/record

setup_file() {
    cp "$UNSPOOL_SOURCE/examples/shop.c" "$BATS_FILE_TMPDIR"
    cd "$BATS_FILE_TMPDIR" || return
    cc -O2 -g -pthread -fdebug-prefix-map="$PWD=/src" shop.c -o shop
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp "$BATS_FILE_TMPDIR/shop" .
    ulimit -S -c 0
    hung=''
}

teardown() {
    [[ ! $hung ]] || kill "$hung"
}

# The words of each line. What libc's frames are called depends on its debug file.
words() {
    sed -E 's/ < start_thread.*//; s/\(eBPF sampler[^)]*\)//; s/0x[0-9a-f]+|[-+]?[0-9][0-9.]*( [mµ]?s\b)?//g; s/ +/ /g; s/^ //'
}

# follow HEADING
follow() {
    local recipe printed line
    # shellcheck disable=SC2016 # Markdown's quotes
    recipe=$(sed -n "/^## $1/,/^\`\`\`\$/p" "$UNSPOOL_SOURCE/docs/recipes.md" | sed '1,/^```console$/d;$d')
    printed=$(PATH=$UNSPOOL_BUILD:$PATH bash -c "$(sed -nE "s/3870/$hung/; s/^\\$ (sudo )?//p" <<<"$recipe")" 2>&1 | words)
    [[ $recipe == *$'\n'* ]]
    while read -r line; do
        grep -qF -- "$line" <<<"$printed" || fail "'$line' is not in: $printed"
    done < <(grep -v '^\$' <<<"$recipe" | words)
}

@test "CPU time, waits and a regression" {
    need_sampler bpf
    follow 'Where does the CPU go'
    follow 'Why is it slow'
    follow 'What got slower'
}

@test "a lock's holder, and a function's callers" {
    need_sampler bpf
    follow 'Who holds the lock'
    follow 'Who calls this'
}

@test "a leak, a crash, and a profile without privileges" {
    follow 'Why is memory growing'
    follow 'Why did it crash'
    follow 'Without root'
}

@test "a hang" {
    ./shop hang 3>&- &
    hung=$!
    for _ in {1..100}; do
        "$UNSPOOL" stack "$hung" | grep -q deadlock && break
        sleep 0.1
    done
    follow 'Why does it hang'
}
