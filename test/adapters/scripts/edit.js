// Edits the text of dependencies as they load: EDITS='[[path, from, to]]' node --import ./edit.js app.js
// An edit applies to each file whose path in node_modules starts with `path`. Each one that is made prints a line.
import { writeSync } from 'node:fs';
import Module, { register } from 'node:module';
import { isMainThread } from 'node:worker_threads';

const edits = JSON.parse(process.env.EDITS);

function edited(text, file) {
  for (const [index, [path, from, to]] of edits.entries()) {
    if (!file.includes(`/node_modules/${path}`) || !text.includes(from)) continue;
    text = text.replaceAll(from, to);
    writeSync(1, `edit ${index}\n`);
  }
  return text;
}

if (isMainThread) {
  register(import.meta.url);
  const compile = Module.prototype._compile;
  Module.prototype._compile = function (text, file, ...rest) {
    return compile.call(this, edited(text, file), file, ...rest);
  };
}

export async function load(url, context, next) {
  const loaded = await next(url, context);
  return loaded.format === 'module' ? { ...loaded, source: edited(`${loaded.source}`, url) } : loaded;
}
