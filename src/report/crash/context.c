/* What a report says besides signals and stacks: when, which program, and why it aborted. */
#include <pthread.h>
#include <stdatomic.h>

#include "report/crash.h"

enum { TAGS = 32, KEY_SIZE = 64, VALUE_SIZE = 256, LONGEST_MESSAGE = 4096 };

/* A thread may be stopped in the middle of a change, so each tag has two copies. Neither string's
 * last byte is ever written. */
static struct tag {
    struct tag_text {
        char key[KEY_SIZE], value[VALUE_SIZE];
    } copies[2];
    const struct tag_text *_Atomic current; /* NULL while it is unused */
} tags[TAGS];

int unspool_crash_tag(const char *key, const char *value)
{
    static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
    if (!key) {
        errno = EINVAL;
        return -1;
    }
    pthread_mutex_lock(&changing);
    struct tag *chosen = NULL;
    for (struct tag *tag = tags; tag < tags + TAGS; tag++)
        if (tag->current ? strncmp(tag->current->key, key, KEY_SIZE - 1) == 0 : !chosen)
            chosen = tag;
    struct tag_text *next =
        chosen && value ? &chosen->copies[chosen->current == chosen->copies] : NULL;
    if (next) {
        strncpy(next->key, key, KEY_SIZE - 1);
        strncpy(next->value, value, VALUE_SIZE - 1);
    }
    if (chosen)
        chosen->current = next;
    pthread_mutex_unlock(&changing);
    if (chosen || !value)
        return 0;
    errno = ENOSPC;
    return -1;
}

/* glibc keeps the text of a failed assertion, or of malloc's complaint, for debuggers. */
struct abort_message {
    unsigned size;
    char text[];
};

/* Hidden, so that it binds only in a static program: libc.so exports it under a private version. */
extern const struct abort_message *linked_message __asm__("__abort_msg") __attribute__((weak));
__asm__(".weak __abort_msg\n.hidden __abort_msg");

static const char *find_abort_message(void)
{
    const struct abort_message *const *message = &linked_message;
    struct module libc;
    if (!message && usp_module_find_named("libc.so.6", &libc)) {
        struct elf_symbols symbols = usp_elf_symbols(&libc.elf, SHT_DYNSYM);
        Elf64_Sym symbol;
        const char *name;
        for (size_t i = 0; !message && (name = usp_elf_symbol(&symbols, i, &symbol)); i++)
            if (strcmp(name, "__abort_msg") == 0)
                message = (const void *)(uintptr_t)(libc.elf.bias + symbol.st_value);
    }
    return message && *message ? (*message)->text : NULL;
}

extern char *demangle(const char *name, char *buffer, size_t *size,
                      int *status) __asm__("__cxa_demangle") __attribute__((weak));

void usp_find_abort_reason(struct crash *crash)
{
    crash->abort_message = find_abort_message();
    /* If libc has not complained, the heap is fit for what() and the demangler. */
    if (crash->abort_message || !usp_current_exception(&crash->exception) || !demangle)
        return;
    int status;
    const char *type = demangle(crash->exception.type, NULL, NULL, &status);
    crash->exception.type = type ? type : crash->exception.type;
}

/* ISO 8601, in UTC. gmtime_r takes a lock. */
static void put_time(struct writer *out)
{
    enum { DAY = 86400, DAYS_IN_400_YEARS = 146097, MARCH_OF_YEAR_0 = 719468 };
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    /* Years that start in March have their leap day last. */
    uint64_t seconds = now.tv_sec % DAY, days = now.tv_sec / DAY + MARCH_OF_YEAR_0;
    uint64_t day = days % DAYS_IN_400_YEARS;
    uint64_t year = (day - day / 1460 + day / 36524 - day / 146096) / 365;
    day -= 365 * year + year / 4 - year / 100;
    uint64_t month = (5 * day + 2) / 153;
    const uint64_t parts[] = {(month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1, seconds / 3600,
                              seconds / 60 % 60, seconds % 60};
    usp_put(out, "%u", days / DAYS_IN_400_YEARS * 400 + year + (month >= 10));
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        usp_put_bytes(out, &"--T::"[i], 1);
        usp_put(out, "%u%u", parts[i] / 10, parts[i] % 10);
    }
    usp_put(out, "Z");
}

static void put_field(struct writer *out, const char *name, const char *text)
{
    if (!text || !*text)
        return;
    struct bytes value = {(const uint8_t *)text, strnlen(text, LONGEST_MESSAGE)};
    value.size -= value.data[value.size - 1] == '\n';
    usp_put(out, crash_is_json() ? ",\"%s\":%j" : "%s: %m\n", name, value);
}

static void put_tags(struct writer *out)
{
    const char *separator = ",\"tags\":{";
    for (const struct tag *tag = tags; tag < tags + TAGS; tag++) {
        const struct tag_text *text = tag->current;
        if (!text)
            continue;
        usp_put(out, crash_is_json() ? "%s%j:%j" : "%s%m: %m\n",
                crash_is_json() ? separator : "tag ", bytes_of_string(text->key),
                bytes_of_string(text->value));
        separator = ",";
    }
    usp_put(out, crash_is_json() && !separator[1] ? "}" : "");
}

void usp_put_context(struct writer *out, const struct crash *crash)
{
    if (crash) {
        put_field(out, "reason", crash->abort_message);
        put_field(out, "exception", crash->exception.type);
        put_field(out, "what", crash->exception.what);
    }
    usp_put(out, crash_is_json() ? ",\"time\":\"" : "time: ");
    put_time(out);
    usp_put(out, crash_is_json() ? "\"" : "\n");
    put_field(out, "version", usp_crash_settings.version);
    put_tags(out);
}
