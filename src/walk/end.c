/* The reasons for a walk to end, in words. */
#include <unspool/base.h>

const char *unspool_end_name(enum unspool_end end)
{
    switch (end) {
    case UNSPOOL_END_WHOLE:
        return "whole";
    case UNSPOOL_END_FULL:
        return "too many frames";
    case UNSPOOL_END_NO_RULE:
        return "no unwind information";
    case UNSPOOL_END_BAD_RULE:
        return "unusable unwind information";
    case UNSPOOL_END_UNREADABLE:
        return "unreadable stack";
    case UNSPOOL_END_BAD_ADDRESS:
        return "return address outside code";
    case UNSPOOL_END_LOOP:
        return "stack loops";
    case UNSPOOL_END_NO_FRAME_POINTER:
        return "no frame pointer";
    }
    return "unknown";
}
