# Finding debug info where it really is, and never using another build's.
load common

@test "sections compressed with zlib, in both spellings, and with zstd" {
    build program gcc
    for method in zlib-gabi zlib-gnu zstd; do
        objcopy --compress-debug-sections=$method program packed
        assert_matches "$(readelf -t packed)" 'COMPRESSED|zdebug'
        assert_same_names program packed
    done
}

@test "by build id" {
    build program gcc
    cp program stripped
    split_off stripped "debug/$(by_build_id program)"
    assert_same_names program stripped --debug-dir elsewhere --debug-dir debug
}

@test "by .gnu_debuglink: beside the binary, in .debug, and mirrored in a debug directory" {
    build program gcc -Wl,--build-id=none
    mkdir -p bin/.debug "debug$(pwd -P)/bin"
    cp program bin/app
    split_off bin/app app.debug
    objcopy --add-gnu-debuglink=app.debug bin/app
    ln -s bin/app link
    for folder in bin bin/.debug "debug$(pwd -P)/bin"; do
        cp app.debug "$folder"
        assert_same_names program link --debug-dir debug
        rm "$folder/app.debug"
    done
}

@test "a debug file from another build is refused, with or without build ids" {
    for id in sha1 none; do
        build app gcc -Wl,--build-id=$id
        main=$(address_of app main)
        split_off app app.debug
        objcopy --add-gnu-debuglink=app.debug app
        build other gcc -O1 -Wl,--build-id=$id
        objcopy --only-keep-debug other app.debug
        run -0 --separate-stderr "$UNSPOOL" symbolize -fpe app "$main"
        assert_equal "$output" '?? ??:0'
        # shellcheck disable=SC2154 # set by run
        assert_matches "$stderr" '^unspool: app: .*/app.debug: .*another build$'
    done
}

@test "dwz, in GNU's form and DWARF 5's" {
    build program gcc
    for form in '' --dwarf-5; do
        cp program one
        cp program two
        dwz $form -m common.debug -M common.debug one two
        assert_matches "$(readelf -S one)" 'debugaltlink|debug_sup'
        assert_same_names program one
    done
}

@test "a dwz file that is missing costs names, until it is installed" {
    build program gcc
    cp program one
    cp program two
    dwz -m later.debug -M common.debug one two
    describe one >without
    assert_equal "$(grep -c '^unspool: one: some names are in common.debug, which is missing$' without)" 1
    grep -q '"function":"first","linkage_name":"first","file":"/.*first.c"' without
    mv later.debug common.debug
    assert_same_names program one
}

@test "split DWARF 4 and 5 from gcc and clang, in .dwo files and in a package" {
    for compiler in gcc clang; do
        for version in 4 5; do
            build whole $compiler -gdwarf-$version
            $compiler -g -O2 -gdwarf-$version -gsplit-dwarf -c "$SOURCES/first.c" "$SOURCES/second.c"
            $compiler -o program first.o second.o
            assert_same_names whole program
            # Neither packer reads gcc's DWARF 5.
            [[ $compiler$version != gcc5 ]] || continue
            llvm-dwp -o program.dwp first.dwo second.dwo
            rm ./*.dwo
            assert_same_names whole program
            rm program.dwp
        done
    done
}

@test "split DWARF with many range lists, which count from the unit's base or from their own" {
    flags=(-O2 -fPIC -I"$UNSPOOL_SOURCE/src" -c -o unit.o "$UNSPOOL_SOURCE/src/symbols/spans.c")
    for compiler in {gcc,"clang -ffunction-sections"}" -gdwarf-"{4,5}; do
        for kind in split no-split; do
            $compiler -g$kind-dwarf "${flags[@]}"
            gcc -shared -o library unit.o
            describe library >$kind.json
        done
        grep -q '"buffer_reserve".*"buffer_append"' split.json
        cmp split.json no-split.json
    done
}

@test "a .dwo file from another build is refused, and lines remain" {
    gcc -g -O2 -gsplit-dwarf -c "$SOURCES/first.c" "$SOURCES/second.c"
    gcc -o program first.o second.o
    gcc -g -O0 -gsplit-dwarf -c "$SOURCES/first.c"
    run -0 "$UNSPOOL" symbolize -fpse program main
    assert_matches "$output" 'first.dwo, which is missing or from another build.main at first.c:[0-9]'
}

@test "inside a container's root, which links cannot leave" {
    build program gcc
    mkdir -p root/bin
    cp program root/bin/app
    debug_file=root/usr/lib/debug/$(by_build_id program)
    split_off root/bin/app "$debug_file"
    assert_same_names program /bin/app --root root

    mv "$debug_file" outside.debug
    ln -s "$PWD/outside.debug" "$debug_file"
    assert_equal "$("$UNSPOOL" symbolize --root root -e /bin/app "$(address_of program main)")" '??:0'
    mkdir -p "root$PWD"
    mv outside.debug "root$PWD"
    assert_same_names program /bin/app --root root
}

@test "the filter looks inside a container's root, and says when a debug file is of no use" {
    mkdir -p root/bin
    build root/bin/app gcc
    echo "#0 0x0000000000000001 (/bin/app+$(address_of root/bin/app second))" \
        "(BuildId: $(readelf -n root/bin/app | sed -n 's/.*Build ID: //p'))" >log
    assert_matches "$("$UNSPOOL" symbolize --root root log)" ' in second at .*second.c:[0-9]'
    debug_file=root/usr/lib/debug/$(by_build_id root/bin/app)
    split_off root/bin/app "$debug_file"
    truncate -s 1000 "$debug_file"
    run -0 --separate-stderr "$UNSPOOL" symbolize --root root <(cat log log)
    assert_equal "$output" "$(cat log log)"
    assert_matches "$stderr" $'^unspool: /bin/app: [^\n]*cut short$'
}

@test "a pipe in a debug file's place is not opened" {
    build program gcc
    main=$(address_of program main)
    debug_file=debug/$(by_build_id program)
    split_off program "$debug_file"
    rm "$debug_file"
    mkfifo "$debug_file"
    run -0 timeout 20 "$UNSPOOL" symbolize --debug-dir debug -e program "$main"
    assert_matches "$output" 'not a regular file'
}

@test "through a debuginfod server" {
    mkdir served
    build program gcc
    cp program stripped
    split_off stripped served/program.debug
    # debuginfod can't be told which address to listen on, so it gets a network of its own.
    unshare --map-root-user --net true || skip "needs a network namespace"
    all_addresses program >addresses
    # shellcheck disable=SC2016 # for the inner shell
    timeout 60 unshare --map-root-user --net --pid --fork --kill-child bash -ec '
        ip link set lo up
        debuginfod -F -d :memory: -p 8002 served &>log &
        export DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/downloads no_proxy=127.0.0.1
        until curl -sf -o /dev/null "$DEBUGINFOD_URLS/buildid/$2/debuginfo"; do sleep 0.05; done
        "$1" symbolize --json -e stripped <addresses >fetched.json
    ' - "$UNSPOOL" "$(readelf -n program | awk '/Build ID/ { print $3 }')"
    describe program | diff - fetched.json
}

@test "libdebuginfod is not loaded when there is no server" {
    build program gcc
    strip program
    LD_DEBUG=files "$UNSPOOL" symbolize -e program 0x1000 2>loaded
    grep -q 'file=libc.so' loaded
    refute_matches "$(<loaded)" debuginfod
}

@test "a cut file gives one message, and the names that are left" {
    gcc -g -O2 -shared -fPIC -o full "$SOURCES/exports.c"
    head -c "$(section_offset full .debug_info)" full >short
    run -0 "$UNSPOOL" symbolize -fpe short "$(address_of full exported)"
    assert_equal "$output" $'unspool: short: the file is cut short, and has lost its sections\nexported at ??:?'
}

@test "a damaged section gives one message, and the names that are left" {
    build program gcc
    objcopy --compress-debug-sections program packed
    for target in 'program .debug_info' 'program .debug_abbrev' 'program .debug_line' 'packed .debug_info'; do
        read -r file section <<<"$target"
        cp "$file" broken
        overwrite broken $(($(section_offset "$file" "$section") + 4)) 64
        run -0 --separate-stderr "$UNSPOOL" symbolize -fe broken main first main
        assert_equal "$(sed -n '1~2p' <<<"$output" | paste -sd ' ')" 'main first main'
        assert_matches "$stderr" $'^unspool: broken: [^\n]*damaged[^\n]*$'
    done
}
