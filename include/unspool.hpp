/* Stack traces for C++17: a value that is four bytes, and is named only when it is printed.
 *
 *     std::cout << unspool::stacktrace::current();
 *     catch (...) { std::cout << unspool::stacktrace::from_current_exception(); }
 *
 * Link with pkg-config's unspool-cxx, or CMake's unspool::cxx.
 */
#ifndef UNSPOOL_HPP
#define UNSPOOL_HPP

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#if __has_include(<version>)
#include <version>
#endif
#ifdef __cpp_lib_format
#include <format>
#endif

#include <unspool.h>
#include <unspool/symbols.h>

namespace unspool
{

/* One call. A frame into which calls were inlined gives several, innermost first. */
struct frame {
    std::size_t index = 0; /* of the physical frame */
    const void *address = nullptr;
    std::string function, file; /* empty if unknown */
    std::uint32_t line = 0, column = 0;
    bool inlined = false;
    unsigned flags = 0; /* unspool_frame_flag bits */
};

class stacktrace
{
  public:
    stacktrace() noexcept = default;

    /* From unspool_stack_id. */
    explicit stacktrace(std::uint32_t id) noexcept : id_(id)
    {
    }

    /* The caller's stack, less `skip` physical frames. It takes no lock and no heap memory. */
    [[gnu::noinline]] static stacktrace current(std::size_t skip = 0) noexcept
    {
        stacktrace trace(unspool_stack_id());
        for (entry own; skip + 1 > 0 && trace.next(own);)
            skip--;
        return trace;
    }

    /* Where the exception was first thrown. Empty if there is none. */
    static stacktrace from_exception(const std::exception_ptr &exception) noexcept
    {
        /* In libstdc++ and libc++, an exception_ptr is the object's address. */
        const void *object;
        static_assert(sizeof exception == sizeof object);
        std::memcpy(&object, static_cast<const void *>(&exception), sizeof object);
        return stacktrace(unspool_exception_stack(object));
    }

    static stacktrace from_current_exception() noexcept
    {
        return from_exception(std::current_exception());
    }

    std::uint32_t id() const noexcept
    {
        return id_;
    }

    bool empty() const noexcept
    {
        entry first;
        return !stacktrace(*this).next(first);
    }

    /* Anything but UNSPOOL_END_WHOLE means that outer frames are missing. */
    unspool_end end_reason() const noexcept
    {
        entry each;
        for (stacktrace rest = *this; rest.next(each);)
            continue;
        return each.end;
    }

    /* Names every call. This allocates, and the first time reads debug info. */
    std::vector<frame> frames() const
    {
        std::vector<frame> all;
        entry each;
        std::size_t index = 0;
        for (stacktrace rest = *this; rest.next(each); index++)
            name(each, index, all);
        return all;
    }

    /* A line for each call. */
    std::string to_string() const
    {
        std::string text;
        for (const frame &each : frames())
            describe(each, text);
        if (!id_)
            text += "  [no stack was recorded]\n";
        else if (end_reason() != UNSPOOL_END_WHOLE)
            text += std::string("  [truncated: ") + unspool_end_name(end_reason()) + "]\n";
        return text;
    }

    friend bool operator==(stacktrace a, stacktrace b) noexcept
    {
        return a.id_ == b.id_;
    }

    friend bool operator!=(stacktrace a, stacktrace b) noexcept
    {
        return a.id_ != b.id_;
    }

    friend std::ostream &operator<<(std::ostream &out, stacktrace trace)
    {
        return out << trace.to_string();
    }

  private:
    struct entry {
        void *address = nullptr;
        unsigned flags = 0;
        unspool_end end = UNSPOOL_END_WHOLE;
    };

    bool next(entry &each) noexcept
    {
        return unspool_stack_next(&id_, &each.address, &each.flags, &each.end);
    }

    /* A return address belongs to the call before it. */
    static const void *place_of(const void *address, unsigned flags)
    {
        return static_cast<const char *>(address) - !(flags & UNSPOOL_FRAME_INTERRUPTED);
    }

    static void name(entry each, std::size_t index, std::vector<frame> &all)
    {
        const void *place = place_of(each.address, each.flags);
        std::vector<unspool_location> chain(each.flags & UNSPOOL_FRAME_UNLOADED ? 0 : 16);
        int length = chain.empty() ? 0 : unspool_symbolize(place, chain.data(), 16);
        if (length > 16) {
            chain.resize(static_cast<std::size_t>(length));
            unspool_symbolize(place, chain.data(), length);
        }
        chain.resize(length > 0 ? static_cast<std::size_t>(length) : 1);
        for (const unspool_location &call : chain) {
            std::string function = call.function ? call.function : "";
            function.resize(std::strlen(unspool_simplify_name(function.data())));
            all.push_back({index, each.address, std::move(function), call.file ? call.file : "",
                           call.line, call.column, &call != &chain.back(), each.flags});
        }
    }

    static void describe(const frame &each, std::string &text)
    {
        char number[64];
        std::snprintf(number, sizeof number, "  #%-2zu 0x%016zx", each.index,
                      reinterpret_cast<std::size_t>(each.address));
        text += number;
        if (!each.function.empty())
            text += " in " + each.function;
        unspool_place place;
        if (!each.file.empty()) {
            text += " at " + each.file + ':' + std::to_string(each.line);
            text += each.column ? ':' + std::to_string(each.column) : "";
        } else if (each.flags & UNSPOOL_FRAME_UNLOADED) {
            text += " (in a library that has been unloaded)";
        } else if (unspool_lookup(place_of(each.address, each.flags), &place) == 0) {
            std::snprintf(number, sizeof number, "+0x%zx)",
                          static_cast<std::size_t>(place.address));
            text += std::string(" (") + place.module + number;
            text += *place.build_id ? std::string(" (BuildId: ") + place.build_id + ')' : "";
        }
        text += each.inlined ? " [inlined]" : "";
        text += each.flags & UNSPOOL_FRAME_INFERRED ? " [inferred]\n" : "\n";
    }

    std::uint32_t id_ = 0;
};

} // namespace unspool

template <> struct std::hash<unspool::stacktrace> {
    std::size_t operator()(unspool::stacktrace trace) const noexcept
    {
        return trace.id();
    }
};

#ifdef __cpp_lib_format
template <> struct std::formatter<unspool::stacktrace> : std::formatter<std::string> {
    template <typename Context> auto format(unspool::stacktrace trace, Context &context) const
    {
        return std::formatter<std::string>::format(trace.to_string(), context);
    }
};
#endif

#endif
