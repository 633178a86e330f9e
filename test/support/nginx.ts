import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

const TEMP_PATHS = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];

/** Configures an nginx that runs in the foreground and writes only to `dir`. Returns the arguments that start it. */
export function configureNginx(dir, http) {
  const config = join(dir, 'nginx.conf');
  writeFileSync(
    config,
    `daemon off; master_process off; pid nginx.pid; events {}
     http {
       access_log off;
       ${TEMP_PATHS.map((name) => `${name}_temp_path ${name};`).join(' ')}
       ${http}
     }`,
  );
  return ['-p', dir, '-c', config, '-e', 'stderr'];
}
