import assert from 'node:assert/strict';
import { fitName, shortName } from '../../viewer/names.js';

const shortened = {
  'void app::Server<std::vector<int> >::serve(Request const&) const': 'app::Server<…>::serve',
  'std::less<std::basic_string<char> >::operator()(int, int) const': 'std::less<…>::operator()',
  'std::ostream& std::operator<< <char>(std::ostream&, char const*)': 'std::operator<< <…>',
  'std::unique_ptr<Node, Deleter>::operator->() const': 'std::unique_ptr<…>::operator->',
  'operator new(unsigned long, std::nothrow_t const&)': 'operator new',
  '(anonymous namespace)::load[abi:cxx11](char const*, int)': 'load',
  'run(Options const&)::{lambda(int)#2}::operator()(int) const': 'run::{lambda#2}::operator()',
  'core::ptr::drop_in_place<alloc::vec::Vec<u8>>': 'core::ptr::drop_in_place<…>',
  '<alloc::vec::Vec<T,A> as core::ops::Drop>::drop': '<alloc::vec::Vec<…> as core::ops::Drop>::drop',
};
const unchanged = [
  'net/http.(*Transport).dialConnFor.func1',
  'Parser.parse_arguments.<locals>.<lambda>',
  'a_very_long_function_name (module.py:12)',
  'an unbalanced<name that is long enough',
  'f(int)',
];
for (const [name, short] of Object.entries(shortened)) assert.equal(shortName(name), short);
for (const name of unchanged) assert.equal(shortName(name), name);

assert.equal(fitName('app::Server<…>::serve', 17), 'Server<…>::serve');
assert.equal(fitName('app::Server<…>::serve', 4), 'ser…');
