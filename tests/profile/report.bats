#!/usr/bin/env bats
# `unspool report` and `unspool diff`, and the outputs that they share with `record`.

load ../support/common

setup() {
    mkdir "$BATS_TEST_TMPDIR/here"
    cd "$BATS_TEST_TMPDIR/here" || return
    printf '%s\n' 'p;main;walk;walk;visit 6000' 'p;main;walk 1000' 'p;main;load 3000' >../a.folded
}

# The rows of a table, with single spaces.
rows() {
    sed -E '1,/ (function|more)$/d; s/ +/ /g; s/^ //' <<<"$output"
}

@test "the top functions count a recursive call once" {
    run -0 "$UNSPOOL" report ../a.folded
    assert_equal "$(rows)" '60.00% 6000 60.00% 6000 visit
30.00% 3000 30.00% 3000 load
10.00% 1000 70.00% 7000 walk
0.00% 0 100.00% 10000 main'
    run -0 "$UNSPOOL" report --top 1 ../a.folded
    assert_matches "$(rows)" $'visit\n... and 3 more'
}

@test "the tree lists the widest call first" {
    run -0 "$UNSPOOL" report --tree ../a.folded
    assert_equal "$(rows | cut -d ' ' -f 2- | xargs)" '10000 p 10000 main 7000 walk 6000 walk 6000 visit 3000 load'
}

@test "inputs of different formats add up, and - is standard input" {
    "$UNSPOOL" report ../a.folded -o a.html
    run -0 "$UNSPOOL" report a.html - -o - < <("$UNSPOOL" report ../a.folded --format pprof --focus load)
    assert_equal "$output" $'p;main;load 6000\np;main;walk 1000\np;main;walk;walk;visit 6000'
}

@test "profiles of different things are not added up" {
    run -1 "$UNSPOOL" report ../a.folded "$BATS_TEST_DIRNAME/saved/v1.pb.gz"
    assert_matches "$output" 'measure different things, samples \(count\) and wall \(nanoseconds\)'
}

@test "--focus and --ignore pick stacks, and leave no trace of the rest" {
    "$UNSPOOL" report ../a.folded --focus '^wa' --ignore 'v.s' -o a.pb.gz
    assert_equal "$("$UNSPOOL" report a.pb.gz -o -)" 'p;main;walk 1000'
    assert_equal "$(gzip -dc a.pb.gz | grep -acE 'load|visit')" 0
    run -2 "$UNSPOOL" report ../a.folded --focus '('
    assert_matches "$output" 'regular expression'
}

@test "filters see the marks that tables show" {
    printf '%s\n' 'p;read;copy_[k] 1' 'p;[truncated];read 2' 'p;copy 4' >a.folded
    assert_equal "$("$UNSPOOL" report a.folded --focus '_\[k]' -o -)" 'p;read;copy_[k] 1'
    assert_equal "$("$UNSPOOL" report a.folded --ignore '^copy$' -o -)" 'p;[truncated];read 2'
    assert_equal "$("$UNSPOOL" report a.folded --focus read --ignore truncated -o -)" 'p;read;copy_[k] 1'
}

@test "a table shortens only the names that would bury it" {
    printf 'p;std::vector<%s>::push_back(int const&) 1\n' "$(seq -s , 40)" int >a.folded
    run -0 "$UNSPOOL" report a.folded
    assert_equal "$(rows | cut -d ' ' -f 5-)" $'std::vector<…>::push_back\nstd::vector<int>::push_back(int const&)'
}

@test "--format outranks the ending of a sole output" {
    "$UNSPOOL" report ../a.folded --tree -o a.txt
    assert_equal "$(<a.txt)" "$("$UNSPOOL" report ../a.folded --tree)"
}

@test "outputs are private, and nothing else is left" {
    (umask 0 && "$UNSPOOL" report ../a.folded -o a.SVG -o b.html -o c --format folded)
    assert_equal "$(find . -type f -printf '%P %m\n' | sort | xargs)" 'a.SVG 600 b.html 600 c 600'
}

@test "a bad output fails before any input is read or file is written" {
    mkdir folder.svg
    for bad in 'a.png:names no format' 'none/a.svg:No such file' 'folder.svg:not a regular file'; do
        run -1 "$UNSPOOL" report missing -o good.svg -o "${bad%:*}"
        assert_matches "$output" "^unspool: cannot write ${bad%:*}: .*${bad#*:}"
    done
    assert_equal "$(ls -A)" folder.svg
}

@test "a write that fails leaves the old file, and the other outputs are still written" {
    echo old >a.html
    # shellcheck disable=SC2016 # for the inner shell
    run -1 bash -c 'trap "" XFSZ; ulimit -f 4; exec "$@"' - "$UNSPOOL" report ../a.folded -o a.html -o b.folded
    assert_matches "$output" 'cannot write a.html: File too large'
    assert_equal "$(<a.html) $(find . -type f | sort | xargs)" 'old ./a.html ./b.folded'
    run -1 bash -c 'exec "$@" >/dev/full' - "$UNSPOOL" report ../a.folded
    assert_matches "$output" 'cannot write standard output: No space'
}

@test "the default name never replaces a file" {
    local now second
    now=$(date +%s)
    for ((second = now; second < now + 120; second++)); do
        printf -v name 'unspool-%(%Y%m%d-%H%M%S)T.html' $second
        echo mine >"$name"
    done
    "$UNSPOOL" record -- true
    "$UNSPOOL" report unspool-*-2.html
    assert_equal "$(grep -lx mine unspool-* | wc -l)" 120
}

@test "source text goes in only on request" {
    printf 'int main(void)\n{\n    for (volatile int secret = 0; secret < 200000000; secret++);\n}\n' >spin.c
    chmod 644 spin.c
    gcc -g -o spin spin.c
    "$UNSPOOL" record -o plain.pb.gz -- ./spin
    "$UNSPOOL" report plain.pb.gz --source -o full.pb.gz
    assert_equal "$(gzip -dc plain.pb.gz | grep -ac secret) $(gzip -dc full.pb.gz | grep -ac secret)" '0 1'
}

@test "diff lists what grew, then what shrank or went, then the noise" {
    printf '%s\n' 'p;main;walk;walk;visit 7000' 'p;main;walk 1010' 'p;main;cache 1990' >b.folded
    run -0 "$UNSPOOL" diff ../a.folded b.folded
    assert_equal "$(rows)" 'new 0.00% 19.90% +19.90%* 0.00% 19.90% +19.90%* cache
grew 60.00% 70.00% +10.00%* 60.00% 70.00% +10.00%* visit
grew 10.00% 10.10% +0.10% 70.00% 80.10% +10.10%* walk
gone 30.00% 0.00% -30.00%* 30.00% 0.00% -30.00%* load
noise 0.00% 0.00% +0.00% 100.00% 100.00% +0.00% main'
    "$UNSPOOL" diff ../a.folded b.folded -o a.svg
    assert_matches "$(<a.svg)" $'<title>load\n30.00% before, 0.00% after, -30.00%'
    run -1 "$UNSPOOL" diff ../a.folded b.folded -o a.folded
    assert_matches "$output" 'cannot hold a comparison'
}

@test "a run that is slower throughout shows only with --absolute, and trips the gate" {
    "$UNSPOOL" report ../a.folded ../a.folded -o twice.folded
    run -0 "$UNSPOOL" diff --fail-above 0 ../a.folded twice.folded
    assert_matches "$output" 'No function changed'
    run -3 "$UNSPOOL" diff --absolute --fail-above 99.5% ../a.folded twice.folded
    assert_matches "$output" 'unspool: main grew by 100.00%'
    run -0 "$UNSPOOL" diff --absolute --fail-above 100 ../a.folded twice.folded
    run -2 "$UNSPOOL" diff --fail-above nan ../a.folded twice.folded
}

@test "the gate passes noise, but not an empty profile" {
    printf 'p;a 5\np;b 5\n' >few.folded
    printf 'p;a 8\np;b 2\n' >more.folded
    "$UNSPOOL" diff --fail-above 1 few.folded more.folded
    run -1 "$UNSPOOL" diff --fail-above 1 few.folded /dev/null
    assert_matches "$output" 'from after has no samples'
}

@test "diff matches functions across the names that compilers give them" {
    printf 'old;%s 1000\n' f.constprop.0.isra.0 'g(int) [clone .part.1]' m::h::h0123456789abcdef i.llvm.12 >old.folded
    printf 'new;%s 1000\n' f.cold 'g(int)' m::h::hfedcba9876543210 i >new.folded
    run -0 "$UNSPOOL" diff --format tree old.folded new.folded
    assert_equal "$(rows | cut -d ' ' -f 3- | xargs)" '+0.00% old → new +0.00% f +0.00% g(int) +0.00% i +0.00% m::h'
}

@test "the commands in the manual run, and its table is what diff prints" {
    ln -s /bin/true server
    cp ../a.folded before.folded
    printf '%s\n' 'p;main;walk;walk;visit 7000' 'p;main;walk 1010' 'p;main;cache 1990' >after.folded
    "$UNSPOOL" report "$BATS_TEST_DIRNAME/saved/v1.pb.gz" --output={before,after,a,b}.html --output={a,heap}.pb.gz
    run_page_commands viewing 's/alloc_space/samples/; s/fdatasync/.*/; /unspool top/d'
    [[ -s both.svg ]]
    local shown
    shown=$(sed -nE 's/^    ((new|grew|gone|noise) .*)/\1/p' "$UNSPOOL_SOURCE/docs/viewing.md")
    assert_equal "$(grep -xFf <(echo "$shown") <<<"$output")" "$shown"
}
