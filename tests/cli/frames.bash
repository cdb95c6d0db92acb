# A dump's frames and gdb's, in one form.

# gdb_frames ARGUMENT...: a line "TID PC:LINE..." for each thread, inlined calls included. gdb also
# makes up frames for tail calls, which are not on the stack.
gdb_frames() {
    gdb -nx -batch -ex 'set backtrace past-main' -ex 'set backtrace past-entry' "$@" \
        -ex 'thread apply all frame apply all -q info frame' 2>/dev/null | awk '
        function end_frame() { if (frame != "") frames[tid] = frames[tid] " " frame; frame = "" }
        /^Thread .*LWP/ { end_frame(); match($0, /LWP [0-9]+/); tid = substr($0, RSTART + 4, RLENGTH - 4) }
        /^ ([er]ip|pc) = / { end_frame(); frame = $3 ":" (match($0, /:[0-9]+\);/) ? substr($0, RSTART + 1, RLENGTH - 3) : "") }
        /^ tail call frame/ { frame = "" }
        END { end_frame(); for (tid in frames) print tid frames[tid] }' | sed 's/;:/:/g' | sort
}

our_frames() {
    "$UNSPOOL" stack --json "$1" | jq -r '.stacks[] | select(.truncated | not) |
        "\(.threads[].tid) \([.frames[] | "\(.pc):\(.line // "")"] | join(" "))"' | sort
}
