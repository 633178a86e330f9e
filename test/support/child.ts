import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** Runs a script against the built package in a process of its own, and returns the JSON that it prints. */
export async function runScript(url, input, flags = [], env = {}) {
  const args = [...flags, fileURLToPath(url), JSON.stringify(input)];
  return JSON.parse(
    (await promisify(execFile)(process.execPath, args, { timeout: 60_000, env: { ...process.env, ...env } }))
      .stdout,
  );
}

/** Runs a command in `cwd` and returns its output, which is also in the error if it fails. */
export async function run(cwd, command, ...args) {
  try {
    return (await promisify(execFile)(command, args, { cwd })).stdout;
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`, { cause: error });
  }
}
