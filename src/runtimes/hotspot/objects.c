/* Reads the few Java objects that we need: threads' names, and virtual threads' stacks. The tables
 * don't describe Java's classes, so their fields are found by name.
 */
#include "runtimes/hotspot/jvm.h"

enum { MAX_THREADS = 1 << 17, MAX_FIELD_BYTES = 1 << 16, MAX_NAME_BYTES = 1024 };

static bool symbol_is(const struct hotspot_jvm *jvm, uint64_t symbol, const char *text)
{
    const struct hotspot_layout *layout = &jvm->walk.layout;
    const struct memory *memory = jvm->reader.memory;
    size_t length = strlen(text);
    if (hotspot_read(memory, symbol + layout->symbol_length, 2) != length)
        return false;
    g_autofree char *body = hotspot_read_array(memory, symbol + layout->symbol_body, length);
    return body && memcmp(body, text, length) == 0;
}

/* One of the classes that the JVM itself depends on, which it keeps in an array; or 0. */
static uint64_t find_class(struct hotspot_jvm *jvm, const char *name)
{
    enum { MAX_CLASSES = 128 };
    const struct memory *memory = jvm->reader.memory;
    uint64_t first = hotspot_look_up(
        &jvm->reader, "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)] "
                      "SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]");
    for (size_t i = 0; i < MAX_CLASSES; i++) {
        uint64_t class = hotspot_read(memory, first + i * sizeof class, sizeof class);
        if (symbol_is(jvm, hotspot_read(memory, class + jvm->walk.layout.class_name, 8), name))
            return class;
    }
    return 0;
}

struct field {
    uint32_t name_index, offset;
    bool is_injected; /* by the JVM, so that its name is not in the constant pool */
};

/* Six 16-bit words each. The offset has a tag in its two low bits. */
static struct field read_field_array(struct reader *fields)
{
    enum { INTERNAL = 0x400 };
    uint16_t flags = read_unsigned(fields, 2), name_index = read_unsigned(fields, 2);
    read_bytes(fields, 4);
    return (struct field){name_index, read_unsigned(fields, 4) >> 2, flags & INTERNAL};
}

/* From 21 on. Three of the flags each stand for one more number. */
static struct field read_field_stream(const struct hotspot_jvm *jvm, struct reader *fields)
{
    enum { NAME, SIGNATURE, OFFSET, ACCESS, FLAGS, NUMBERS };
    enum { INJECTED = 2, HAVE_NUMBERS = 1 | 4 | 16 };
    uint32_t numbers[NUMBERS];
    for (size_t i = 0; i < NUMBERS; i++)
        numbers[i] = hotspot_read_unsigned(jvm, fields);
    for (int i = __builtin_popcount(numbers[FLAGS] & HAVE_NUMBERS); i > 0; i--)
        hotspot_read_unsigned(jvm, fields);
    return (struct field){numbers[NAME], numbers[OFFSET], numbers[FLAGS] & INJECTED};
}

/* Its offset in an object; 0 if the class has no such field. */
static uint16_t find_field(struct hotspot_jvm *jvm, uint64_t class, const char *name)
{
    struct hotspot_reader *reader = &jvm->reader;
    bool is_stream = jvm->walk.version >= 21;
    uint64_t pool = hotspot_read_field(reader, class, "InstanceKlass::_constants", 8);
    uint64_t array = hotspot_read_field(
        reader, class, "InstanceKlass::_fieldinfo_stream InstanceKlass::_fields", 8);
    size_t size = hotspot_read_field(reader, array, "Array<int>::_length", 4) * (is_stream ? 1 : 2);
    size = MIN(size, MAX_FIELD_BYTES);
    g_autofree uint8_t *bytes = hotspot_read_array(
        reader->memory, array + hotspot_look_up(reader, "Array<u1>::_data"), size);
    struct reader fields = reader_over((struct bytes){bytes, bytes ? size : 0});
    for (int counts = is_stream ? 2 : 0; counts > 0; counts--)
        hotspot_read_unsigned(jvm, &fields);
    for (;;) {
        struct field field =
            is_stream ? read_field_stream(jvm, &fields) : read_field_array(&fields);
        uint64_t slot = pool + jvm->walk.layout.pool_size + field.name_index * sizeof slot;
        if (fields.failed)
            return 0;
        if (!field.is_injected && symbol_is(jvm, hotspot_read(reader->memory, slot, 8), name))
            return field.offset;
    }
}

/* The first of the stubs for continuations that starts by loading sp from the thread. */
static void find_return_barrier(struct hotspot_jvm *jvm)
{
    static const char name[] = "StubRoutines (continuation", load_sp[] = "\x49\x8b\xa7";
    enum { MAX_BLOBS = 1024 };
    const struct hotspot_process *walk = &jvm->walk;
    struct hotspot_continuations *found = &jvm->walk.continuations;
    const struct memory *memory = jvm->reader.memory;
    const struct hotspot_heap *heap = hotspot_heap_of(walk, walk->interpreter);
    uint64_t block = heap ? heap->start : 0;
    for (int i = 0; block && i < MAX_BLOBS; i++) {
        uint64_t size = hotspot_read_field(&jvm->reader, block, "HeapBlock::Header::_length", 4)
                        << heap->segment_shift % 64;
        g_autofree char *text = hotspot_read_array(
            memory, hotspot_read(memory, block + walk->layout.blob_name, 8), sizeof name - 1);
        if (text && memcmp(text, name, sizeof name - 1) == 0) {
            g_autofree char *code = hotspot_read_array(memory, block, size);
            size_t header = walk->layout.blob + hotspot_look_up(&jvm->reader, "CodeBlob");
            const char *barrier = code && header < size ? memmem(code + header, size - header,
                                                                 load_sp, sizeof load_sp - 1)
                                                        : NULL;
            found->stubs = block;
            found->return_barrier = barrier ? block + (barrier - code) : 0;
            return;
        }
        block += size;
    }
}

static void find_stack_chunks(struct hotspot_jvm *jvm)
{
    struct hotspot_continuations *found = &jvm->walk.continuations;
    uint64_t chunk = find_class(jvm, "jdk/internal/vm/StackChunk");
    found->parent = find_field(jvm, chunk, "parent");
    found->size = find_field(jvm, chunk, "size");
    found->sp = find_field(jvm, chunk, "sp");
    found->bottom = find_field(jvm, chunk, "bottom");
    found->counts_from_end = !found->bottom;
    if (found->counts_from_end)
        found->bottom = find_field(jvm, chunk, "argsize");
    /* The size of the object's fields, with flags in the low bits. */
    found->stack = hotspot_read_field(&jvm->reader, chunk, "Klass::_layout_helper", 4) & ~7;
    if (found->parent && found->size && found->sp && found->bottom)
        found->tail = find_field(jvm, find_class(jvm, "jdk/internal/vm/Continuation"), "tail");
}

bool hotspot_examine_objects(struct hotspot_jvm *jvm)
{
    struct hotspot_reader *reader = &jvm->reader;
    struct hotspot_references *references = &jvm->walk.references;
    if (jvm->walk.version >= 21 && !jvm->walk.continuations.stubs)
        find_return_barrier(jvm);
    /* The second thread is started by Java code, so the classes are there by then. */
    if (hotspot_read(reader->memory, jvm->thread_count, 4) < 2)
        return false;
    /* These two collectors leave references to old copies, for a barrier to mend. */
    if (hotspot_flag(reader, "UseZGC") || hotspot_flag(reader, "UseShenandoahGC"))
        return true;
    *references = (struct hotspot_references){.size = sizeof(uint64_t)};
    if (hotspot_flag(reader, "UseCompressedOops"))
        *references = (struct hotspot_references){
            hotspot_read_field(reader, 0,
                               "CompressedOops::_base CompressedOops::_narrow_oop._base "
                               "Universe::_narrow_oop._base",
                               8),
            hotspot_read_field(reader, 0,
                               "CompressedOops::_shift CompressedOops::_narrow_oop._shift "
                               "Universe::_narrow_oop._shift",
                               4),
            sizeof(uint32_t)};

    struct hotspot_string_layout *strings = &jvm->strings;
    uint64_t string = find_class(jvm, "java/lang/String");
    strings->value = find_field(jvm, string, "value");
    strings->coder = find_field(jvm, string, "coder");
    strings->length = hotspot_flag(reader, "UseCompactObjectHeaders")      ? 8
                      : hotspot_flag(reader, "UseCompressedClassPointers") ? 12
                                                                           : 16;
    strings->bytes = jvm->walk.version < 25 ? (strings->length + 4 + 7) & ~7 : strings->length + 4;
    if (strings->value && strings->coder)
        strings->thread_name = find_field(jvm, find_class(jvm, "java/lang/Thread"), "name");
    if (jvm->walk.version >= 21)
        find_stack_chunks(jvm);
    if (reader->missing)
        strings->thread_name = jvm->walk.continuations.tail = 0;
    return true;
}

static uint32_t id_of(struct hotspot_reader *reader, uint64_t thread)
{
    uint64_t os_thread =
        hotspot_read_field(reader, thread, "JavaThread::_osthread Thread::_osthread", 8);
    return hotspot_read_field(reader, os_thread, "OSThread::_thread_id", 4);
}

/* Returns whether it is news. */
static bool note_thread(struct hotspot_jvm *jvm, uint64_t thread)
{
    void *id = GUINT_TO_POINTER(id_of(&jvm->reader, thread)), *address = GSIZE_TO_POINTER(thread);
    bool is_new = g_hash_table_lookup(jvm->threads, id) != address;
    g_hash_table_insert(jvm->threads, id, address);
    return is_new;
}

static size_t read_count(const struct hotspot_reader *reader, uint64_t address)
{
    size_t count = hotspot_read(reader->memory, address, 4);
    return MIN(count, MAX_THREADS);
}

/* From the newest, as far as one that is known already. */
static void list_new_threads(struct hotspot_jvm *jvm)
{
    struct hotspot_reader *reader = &jvm->reader;
    size_t count = read_count(reader, jvm->thread_count);
    if (g_hash_table_size(jvm->threads) > 2 * count + 64)
        g_hash_table_remove_all(jvm->threads);
    if (jvm->walk.version < 17) {
        uint64_t thread = hotspot_read_field(reader, 0, "Threads::_thread_list", 8);
        while (thread && count-- && note_thread(jvm, thread))
            thread = hotspot_read_field(reader, thread, "JavaThread::_next", 8);
        return;
    }
    uint64_t list = hotspot_read_field(reader, 0, "ThreadsSMRSupport::_java_thread_list", 8);
    count = read_count(reader, list + hotspot_look_up(reader, "ThreadsList::_length"));
    g_autofree uint64_t *threads = hotspot_read_array(
        reader->memory, hotspot_read_field(reader, list, "ThreadsList::_threads", 8),
        count * sizeof *threads);
    while (threads && count && note_thread(jvm, threads[--count]))
        continue;
}

/* The JavaThread, or 0. */
static uint64_t find_thread(struct hotspot_jvm *jvm, pid_t tid)
{
    for (int tries = 0; tries < 2; tries++) {
        uint64_t thread = GPOINTER_TO_SIZE(g_hash_table_lookup(jvm->threads, GINT_TO_POINTER(tid)));
        if (thread && id_of(&jvm->reader, thread) == (uint32_t)tid)
            return thread;
        if (!tries)
            list_new_threads(jvm);
    }
    return 0;
}

static char *read_thread_name(struct runtime_process *process, uint64_t thread)
{
    struct hotspot_jvm *jvm = process->state;
    const struct hotspot_string_layout *layout = &jvm->strings;
    struct runtime_walker walker = hotspot_walker(process);
    uint64_t object = hotspot_read_field(&jvm->reader, thread, "JavaThread::_threadObj", 8);
    if (jvm->walk.version >= 17) /* a handle */
        object = runtime_word(&walker, object);
    uint64_t string = hotspot_follow(&walker, object + layout->thread_name);
    uint64_t array = hotspot_follow(&walker, string + layout->value);
    uint64_t coder = hotspot_read(process->memory, string + layout->coder, 1);
    size_t size = hotspot_read(process->memory, array + layout->length, 4);
    size = MIN(size, MAX_NAME_BYTES);
    g_autofree uint8_t *bytes = hotspot_read_array(process->memory, array + layout->bytes, size);
    if (!bytes || !size || coder > 1)
        return NULL;
    GString *name = g_string_new(NULL);
    struct reader units = reader_over((struct bytes){bytes, size});
    uint16_t high = 0;
    for (size_t i = 0; i < size >> coder; i++)
        hotspot_append_unit(name, read_unsigned(&units, 1 << coder), &high);
    return g_string_free(name, false);
}

char *hotspot_thread_name(struct runtime_process *process, pid_t tid)
{
    struct hotspot_jvm *jvm = process->state;
    uint64_t thread = jvm->strings.thread_name ? find_thread(jvm, tid) : 0;
    if (!thread)
        return NULL;
    /* A collection may be moving the objects. */
    g_autofree char *name = read_thread_name(process, thread),
                    *again = read_thread_name(process, thread);
    return g_strcmp0(name, again) == 0 ? g_steal_pointer(&name) : NULL;
}
