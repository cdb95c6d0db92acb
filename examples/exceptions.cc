/* From C++: an exception that remembers where it was thrown, and a span that closes itself.
 *
 *   c++ -O2 -g exceptions.cc $(pkg-config --cflags --libs unspool) -o exceptions
 *   ./exceptions exceptions.trace | unspool symbolize
 */
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include <unistd.h>
#include <unspool.h>

class TracedError : public std::runtime_error
{
  public:
    explicit TracedError(const std::string &what) : std::runtime_error(what)
    {
    }

    uint32_t stack() const
    {
        return stack_;
    }

  private:
    uint32_t stack_ = unspool_stack_id();
};

class Span
{
  public:
    explicit Span(const char *name)
    {
        unspool_trace_begin(name);
    }

    ~Span()
    {
        unspool_trace_end();
    }

    Span(const Span &) = delete;
    Span &operator=(const Span &) = delete;
};

namespace shop
{

template <typename Price> Price total(const std::vector<Price> &prices)
{
    Span span("total");
    Price sum = 0;
    for (Price price : prices) {
        if (price < 0)
            throw TracedError("a price is negative");
        sum += price;
    }
    return sum;
}

} // namespace shop

int main(int argc, char **argv)
{
    if (argc > 1 && unspool_trace_start(argv[1]) != 0)
        std::perror(argv[1]);
    try {
        std::printf("%d\n", shop::total<int>({3, 4, -5}));
    } catch (const TracedError &error) {
        std::printf("%s (stack %u)\n", error.what(), error.stack());
    }
    std::fflush(stdout);
    return unspool_stack_dump(STDOUT_FILENO) != 0;
}
