/* From C++: where any exception was thrown, with no change to the code that throws it.
 *
 *   c++ -std=c++17 -O2 -g exceptions.cc $(pkg-config --cflags --libs unspool-cxx) -o exceptions
 *   ./exceptions
 */
#include <future>
#include <iostream>
#include <map>
#include <string>

#include <unspool.hpp>

namespace shop
{

int price_of(const std::map<std::string, int> &prices, const std::string &item)
{
    return 100 * prices.at(item); // throws, from inside the standard library
}

} // namespace shop

int main()
{
    unspool_crash_install();
    const std::map<std::string, int> prices = {{"tea", 3}};
    auto price = std::async(std::launch::async, [&] { return shop::price_of(prices, "cake"); });
    try {
        std::cout << price.get() << '\n';
    } catch (const std::exception &error) {
        std::cout << error.what() << ", thrown from:\n"
                  << unspool::stacktrace::from_current_exception() << "and caught in:\n"
                  << unspool::stacktrace::current();
    }
}
