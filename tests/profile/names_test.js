import assert from 'node:assert/strict';
import { fitName } from '../../viewer/names.js';

for (const [name, room, fitted] of [
  ['app::Server<…>::serve', 17, 'Server<…>::serve'],
  ['app::Server<…>::serve', 4, 'ser…'],
  ['java.util.Formatter$Flags.parse', 22, 'Formatter$Flags.parse'],
  ['llvm::InstCombinePass::run', 14, 'InstComb…::run'],
  ['core::mem::swap::<…>', 5, 'swap…'],
  ['net/http.(*conn).serve', 15, '(*conn).serve'],
  ['expand_call.constprop.0', 12, 'expand_call…'],
  ['libLLVM-14.so.1+0xd95f80', 14, 'libL…+0xd95f80'],
  ['libLLVM-14.so.1+0xd95f80', 8, '…d95f80'],
  ['处理请求的函数', 9, '处理请求…'],
])
  assert.equal(fitName(name, room), fitted);
