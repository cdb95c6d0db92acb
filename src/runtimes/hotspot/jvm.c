/* Works out a JVM's layouts and addresses from its tables.
 *
 * What changed between the versions that we read:
 *   17  a class's source file moved to its constant pool
 *   21  UNSIGNED5 no longer uses the byte 0; virtual threads
 *   25  a blob keeps offsets where it kept pointers, and its debug information is malloc's
 */
#include "runtimes/hotspot/jvm.h"

#include "target/page_cache.h"

/* Of something that a walk finds in a union hotspot_object. */
static uint16_t small_offset(struct hotspot_reader *reader, uint64_t base, const char *names)
{
    uint64_t offset = base + hotspot_look_up(reader, names);
    if (offset >= HOTSPOT_HEADER_BYTES && !reader->missing)
        reader->missing = names;
    return offset;
}

static void read_blob_layout(struct hotspot_reader *reader, struct hotspot_layout *layout)
{
    uint16_t blob = layout->blob = small_offset(reader, 0, "HeapBlock");
    layout->nmethod_size = small_offset(reader, blob, "nmethod") - blob;
    layout->block_used = small_offset(reader, 0, "HeapBlock::Header::_used");
    layout->blob_size = small_offset(reader, blob, "CodeBlob::_size");
    layout->blob_header_size = small_offset(reader, blob, "CodeBlob::_header_size");
    layout->blob_frame_size = small_offset(reader, blob, "CodeBlob::_frame_size");
    layout->blob_code = small_offset(reader, blob, "CodeBlob::_code_begin CodeBlob::_code_offset");
    layout->blob_name = small_offset(reader, blob, "CodeBlob::_name");
    layout->method = small_offset(reader, blob, "CompiledMethod::_method nmethod::_method");
    layout->compile_id = small_offset(reader, blob, "nmethod::_compile_id");
    layout->stubs = small_offset(reader, blob, "nmethod::_stub_offset");
    layout->original_pc = small_offset(reader, blob, "nmethod::_orig_pc_offset");
    layout->deopt_handler = small_offset(
        reader, blob, "CompiledMethod::_deopt_handler_begin nmethod::_deopt_handler_offset");
    layout->deopt_mh_handler = small_offset(
        reader, blob, "CompiledMethod::_deopt_mh_handler_begin nmethod::_deopt_mh_handler_offset");
}

static void read_method_layout(struct hotspot_reader *reader, struct hotspot_layout *layout)
{
    layout->const_method = small_offset(reader, 0, "Method::_constMethod");
    layout->const_method_size = small_offset(reader, 0, "ConstMethod");
    layout->pool = small_offset(reader, 0, "ConstMethod::_constants");
    layout->size_in_words = small_offset(reader, 0, "ConstMethod::_constMethod_size");
    layout->code_size = small_offset(reader, 0, "ConstMethod::_code_size");
    layout->name_index = small_offset(reader, 0, "ConstMethod::_name_index");
    layout->flags = small_offset(reader, 0, "ConstMethod::_flags ConstMethod::_flags._flags");
    layout->has_lines = hotspot_look_up(
        reader, "ConstMethod::_has_linenumber_table ConstMethodFlags::_misc_has_linenumber_table");
    layout->holder = hotspot_look_up(reader, "ConstantPool::_pool_holder");
    layout->pool_size = hotspot_look_up(reader, "ConstantPool");
    layout->file_index = hotspot_look_up(
        reader, "ConstantPool::_source_file_name_index InstanceKlass::_source_file_name_index");
    layout->class_name = hotspot_look_up(reader, "Klass::_name");
    layout->symbol_length = hotspot_look_up(reader, "Symbol::_length");
    layout->symbol_body = hotspot_look_up(reader, "Symbol::_body");
    layout->symbol_refcount =
        hotspot_look_up(reader, "Symbol::_refcount Symbol::_hash_and_refcount");
}

static void read_scope_layout(struct hotspot_jvm *jvm)
{
    struct hotspot_reader *reader = &jvm->reader;
    struct hotspot_scope_layout *layout = &jvm->scopes;
    uint16_t blob = jvm->walk.layout.blob;
    layout->site_size = hotspot_look_up(reader, "PcDesc");
    layout->site_pc = hotspot_look_up(reader, "PcDesc::_pc_offset");
    layout->site_scope = hotspot_look_up(reader, "PcDesc::_scope_decode_offset");
    layout->sites = small_offset(reader, blob, "nmethod::_scopes_pcs_offset");
    layout->scopes = small_offset(
        reader, blob, "CompiledMethod::_scopes_data_begin nmethod::_scopes_data_offset");
    layout->metadata =
        small_offset(reader, blob, "nmethod::_metadata_offset CodeBlob::_relocation_size");
    if (jvm->walk.version < 25) {
        layout->sites_end = small_offset(reader, blob, "nmethod::_dependencies_offset");
        return;
    }
    layout->immutable = small_offset(reader, blob, "nmethod::_immutable_data");
    layout->immutable_size = small_offset(reader, blob, "nmethod::_immutable_data_size");
    layout->mutable = small_offset(reader, blob, "CodeBlob::_mutable_data");
    layout->mutable_size = small_offset(reader, blob, "CodeBlob::_mutable_data_size");
}

static void read_heaps(struct hotspot_reader *reader, struct hotspot_process *walk)
{
    uint64_t list = hotspot_read_field(reader, 0, "CodeCache::_heaps", 8);
    uint64_t count =
        hotspot_read_field(reader, list, "GrowableArrayBase::_len GenericGrowableArray::_len", 4);
    uint64_t heaps = hotspot_read_field(reader, list, "GrowableArray<int>::_data", 8);
    for (size_t i = 0; i < MIN(count, HOTSPOT_MAX_HEAPS); i++) {
        uint64_t heap = hotspot_read(reader->memory, heaps + i * sizeof heap, sizeof heap);
        uint64_t memory = heap + hotspot_look_up(reader, "CodeHeap::_memory");
        uint64_t map = heap + hotspot_look_up(reader, "CodeHeap::_segmap");
        uint64_t start = hotspot_read_field(reader, memory, "VirtualSpace::_low_boundary", 8);
        walk->heaps[i] = (struct hotspot_heap){
            start, hotspot_read_field(reader, memory, "VirtualSpace::_high_boundary", 8) - start,
            hotspot_read_field(reader, map, "VirtualSpace::_low_boundary", 8),
            hotspot_read_field(reader, heap, "CodeHeap::_log2_segment_size", 4)};
    }
    walk->code_start = hotspot_read_field(reader, 0, "CodeCache::_low_bound", 8);
    walk->code_size = hotspot_read_field(reader, 0, "CodeCache::_high_bound", 8) - walk->code_start;
}

bool hotspot_flag(struct hotspot_reader *reader, const char *name)
{
    enum { MAX_FLAGS = 4096 };
    g_autofree struct page_cache *cache = g_new(struct page_cache, 1);
    page_cache_reset(cache, reader->memory->read, reader->memory->context);
    const struct memory cached = {.read = page_cache_read, .context = cache};
    uint64_t count = hotspot_read_field(reader, 0, "JVMFlag::numFlags", 8);
    uint64_t flag = hotspot_read_field(reader, 0, "JVMFlag::flags", 8);
    uint64_t size = hotspot_look_up(reader, "JVMFlag"),
             text = hotspot_look_up(reader, "JVMFlag::_name");
    for (count = MIN(count, MAX_FLAGS); count--; flag += size) {
        g_autofree char *found =
            hotspot_read_array(&cached, hotspot_read(&cached, flag + text, 8), strlen(name) + 1);
        if (found && memcmp(found, name, strlen(name) + 1) == 0)
            return hotspot_read(&cached, hotspot_read_field(reader, flag, "JVMFlag::_addr", 8), 1);
    }
    return false;
}

static enum hotspot_start refuse(struct hotspot_jvm *jvm, const char *cause, const char *detail)
{
    jvm->problem =
        g_strdup_printf("Java %u shows native frames only, since %s%s; " HOTSPOT_OTHER_CURE,
                        jvm->walk.version, cause, detail);
    return HOTSPOT_UNREADABLE;
}

enum hotspot_start hotspot_examine(struct hotspot_jvm *jvm)
{
    enum { MAX_UNUSED = 1024 };
    struct hotspot_reader *reader = &jvm->reader;
    struct hotspot_process *walk = &jvm->walk;
    uint32_t version = walk->version =
        hotspot_read_field(reader, 0, "Abstract_VM_Version::_vm_major_version", 4);
    /* Until 9 the JVM had version numbers of its own, and the last was 25. */
    if (g_hash_table_contains(reader->tables, "CodeCache::_heap"))
        version = walk->version = 8;
    if (version != 11 && version != 17 && version != 21 && version != 25)
        return refuse(jvm, "we can read only 11, 17, 21 and 25", "");

    /* The interpreter is generated last, and then gives back the room that it did not need. */
    uint64_t queue = hotspot_read_field(reader, 0, "AbstractInterpreter::_code", 8);
    walk->interpreter = hotspot_read_field(reader, queue, "StubQueue::_stub_buffer", 8);
    walk->interpreter_size = hotspot_read_field(reader, queue, "StubQueue::_queue_end", 4);
    uint64_t room = hotspot_read_field(reader, queue, "StubQueue::_buffer_limit", 4);
    if (!reader->missing && (!walk->interpreter_size || room - walk->interpreter_size > MAX_UNUSED))
        return HOTSPOT_STARTING;

    walk->hash_seed = (uint64_t)g_random_int() << 32 | g_random_int();
    walk->call_stub_return =
        hotspot_read_field(reader, 0, "StubRoutines::_call_stub_return_address", 8);
    read_heaps(reader, walk);
    read_blob_layout(reader, &walk->layout);
    read_method_layout(reader, &walk->layout);
    read_scope_layout(jvm);
    jvm->records_every_pc = hotspot_flag(reader, "DebugNonSafepoints");
    bool knows_interpreter = hotspot_find_spans(jvm);
    if (reader->missing)
        return refuse(jvm, "its tables lack ", reader->missing);
    return knows_interpreter ? HOTSPOT_STARTED
                             : refuse(jvm, "its interpreter is not one that we know", "");
}
