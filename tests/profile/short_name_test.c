#include "support/test.h"

#include <glib.h>

#include "profile/short_name.h"

static void assert_shortened(const char *name, const char *expected)
{
    g_autofree char *actual = short_name(name);
    assert_string_equal(actual, expected);
}

static void signatures_come_down_to_the_function(G_GNUC_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"void app::Server<std::vector<int> >::serve(Request const&) const",
         "app::Server<…>::serve"},
        {"std::less<std::basic_string<char> >::operator()(int, int) const",
         "std::less<…>::operator()"},
        {"std::ostream& std::operator<< <char>(std::ostream&, char const*)", "std::operator<< <…>"},
        {"std::unique_ptr<Node, Deleter>::operator->() const", "std::unique_ptr<…>::operator->"},
        {"bool Key::operator<(Key const&, int) const &&", "Key::operator<"},
        {"Value& Table<int, Value>::operator[](int const&)", "Table<…>::operator[]"},
        {"operator new(unsigned long, std::nothrow_t const&)", "operator new"},
        {"operator_table* find_operators(char const*)", "find_operators"},
        {"(anonymous namespace)::load[abi:cxx11](char const*, int) [clone .cold]", "load"},
        {"run(Options const&)::{lambda(int)#2}::operator()(int) const",
         "run::{lambda#2}::operator()"},
        {"shop.Order.total!(int, shop.Cart).total(int)", "shop.Order.total!(…).total"},
        {"{lambda at members.cc:37:16}::operator()<int>",
         "{lambda at members.cc:37:16}::operator()<…>"},
        {"core::ptr::drop_in_place<alloc::vec::Vec<u8>>", "core::ptr::drop_in_place<…>"},
        {"<alloc::vec::Vec<T,A> as core::ops::Drop>::drop", "alloc::vec::Vec<…>::drop"},
        {"<<app::Job>::run<u8>::{closure#0} as core::ops::FnOnce<()>>::call_once",
         "app::Job::run<…>::{closure#0}::call_once"},
        {"<raw::Table<(u32, usize)>>::grow::<fn(u8) -> u64>", "raw::Table<…>::grow::<…>"},
        {"java.lang.String java.lang.String.format(java.lang.Object[])", "java.lang.String.format"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_shortened(cases[i][0], cases[i][1]);
}

static void other_names_stay_whole(G_GNUC_UNUSED void **state)
{
    static const char *const names[] = {
        "net/http.(*Transport).dialConnFor.func1",  "Parser.parse_arguments.<locals>.<lambda>",
        "a_very_long_function_name (module.py:12)", "core::slice::<impl Index for [T]>::index",
        "an unbalanced<name that is long enough",   "f(int)",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        assert_shortened(names[i], names[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_come_down_to_the_function),
        cmocka_unit_test(other_names_stay_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
