/* Sorts frames by their modules and functions. */
#include "sources/heap/sites.h"

#include "profile/short_name.h"
#include "profile/text.h"

enum role {
    ROLE_SYSTEM = 1 << 0,   /* in libc, the loader or the C++ library */
    ROLE_KEEPER = 1 << 1,   /* there, it keeps what it allocates until the process ends */
    ROLE_OPERATOR = 1 << 2, /* operator new, or our strdup */
    ROLE_WRAPPER = 1 << 3,  /* it allocates for its caller */
    ROLES_KNOWN = 1 << 4,
};

static const char system_modules[] =
    "^(ld-|lib(c|dl|pthread|resolv|stdc\\+\\+|c\\+\\+|c\\+\\+abi)[.-]|libnss_)";

/* The exported entry points are here too, for a libc that has no other names. */
static const char keepers[] =
    "_IO_w?(file_)?doalloc|setlocale|^_nl_(load|find|make|intern|init)|gconv_(find|load|read|get)|"
    "tzset|__tz|(local|gm|mk|strf|c)time|get(pw|gr|sp)(nam|[ug]id|ent|ouplist)|"
    "get(host|serv|proto|net)by|nss_(database|module|action)|resolv_conf|res_v?init|textdomain|"
    "gettext|dl(open|sym|error)|atexit|on_exit|atfork|(set|put)env|add_to_environ|pthread_"
    "setspecific|"
    "str(error|signal)|ttyname|sync_with_stdio";

static const char wrappers[] = "(?i)([mcz]|re)alloc|memalign|strn?dup|^operator new|"
                               "^<?(std|__gnu_cxx|alloc|core|hashbrown)::|^__r(ust|dl)_";

struct site_finder {
    struct profile *profile;
    GRegex *system_modules, *keepers, *wrappers;
    uint8_t *roles; /* by frame */
};

struct site_finder *site_finder_new(struct profile *profile)
{
    struct site_finder *finder = g_new(struct site_finder, 1);
    *finder = (struct site_finder){
        profile, g_regex_new(system_modules, 0, 0, NULL), g_regex_new(keepers, 0, 0, NULL),
        g_regex_new(wrappers, 0, 0, NULL), g_new0(uint8_t, interner_count(profile->frames))};
    return finder;
}

void site_finder_free(struct site_finder *finder)
{
    g_regex_unref(finder->system_modules);
    g_regex_unref(finder->keepers);
    g_regex_unref(finder->wrappers);
    g_free(finder->roles);
    g_free(finder);
}

static unsigned find_roles(const struct site_finder *finder, const struct profile_frame *frame)
{
    const struct profile *profile = finder->profile;
    const char *path = profile_string(profile, profile_module(profile, frame->module)->path);
    const char *module = text_basename(path);
    g_autofree char *function = short_name(profile_string(profile, frame->function));
    unsigned roles =
        g_str_has_prefix(function, "operator new") || g_str_has_prefix(module, "libunspool-heap")
            ? ROLE_OPERATOR
            : 0;
    if (!g_regex_match(finder->system_modules, module, 0, NULL))
        return roles | (g_regex_match(finder->wrappers, function, 0, NULL) ? ROLE_WRAPPER : 0);
    if (g_str_has_prefix(module, "ld-") || g_regex_match(finder->keepers, function, 0, NULL))
        roles |= ROLE_KEEPER;
    return roles | ROLE_SYSTEM | ROLE_WRAPPER;
}

static unsigned roles_at(struct site_finder *finder, struct shared_stack stack, size_t level)
{
    uint32_t frame = stack_at_level(stack, level);
    if (!finder->roles[frame])
        finder->roles[frame] =
            ROLES_KNOWN | find_roles(finder, profile_frame(finder->profile, frame));
    return finder->roles[frame];
}

uint32_t site_without_operators(struct site_finder *finder, uint32_t id)
{
    struct shared_stack stack = stack_set_get(&finder->profile->stacks, id);
    size_t dropped = 0;
    while (dropped + 1 < stack.depth &&
           roles_at(finder, stack, stack.depth - 1 - dropped) & ROLE_OPERATOR)
        dropped++;
    if (!dropped)
        return id;
    struct profile_stack flat = profile_stack(finder->profile, id);
    return profile_intern_stack(finder->profile, flat.frames + dropped, flat.depth - dropped);
}

bool site_is_library_buffer(struct site_finder *finder, uint32_t id)
{
    struct shared_stack stack = stack_set_get(&finder->profile->stacks, id);
    for (size_t level = stack.depth; level-- > 0 && roles_at(finder, stack, level) & ROLE_SYSTEM;)
        if (roles_at(finder, stack, level) & ROLE_KEEPER)
            return true;
    return false;
}

size_t site_level(struct site_finder *finder, struct shared_stack stack)
{
    for (size_t level = stack.depth; level-- > 0;)
        if (profile_frame(finder->profile, stack_at_level(stack, level))->kind == FRAME_INTERPRETED)
            return level;
    for (size_t level = stack.depth; level-- > 0;)
        if (!(roles_at(finder, stack, level) & ROLE_WRAPPER))
            return level;
    return stack.depth - 1;
}
