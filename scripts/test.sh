#!/usr/bin/env bash
# scripts/test.sh         the quick suites, which need only Node and redis-server
# scripts/test.sh --all   also lint, types, the slow suites, Nest 11, the oldest versions that the package allows and
#                         the authentication SDKs, Vendure and the recipes; it installs the programs that those need
set -euo pipefail
cd "$(dirname "$0")/.."

# Each argument is command:package.
install_programs() {
  local missing=() as_root=(env)
  for program in "$@"; do
    command -v "${program%%:*}" >/dev/null || missing+=("${program##*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "The tests need these programs; install them and run this again: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing the system packages that the tests need: ${missing[*]}"
  [ "$(id -u)" -eq 0 ] || as_root=(sudo env)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

case "$*" in
'')
  if ! command -v redis-server >/dev/null; then
    echo 'The tests need redis-server. Install Redis and run this again.' >&2
    exit 1
  fi
  [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci
  npm test -- --selectProjects quick
  ;;
--all)
  # Debian and Ubuntu put nginx and nutcracker here, outside an ordinary user's PATH.
  export PATH="$PATH:/usr/sbin"
  install_programs redis-server:redis-server nutcracker:nutcracker openssl:openssl faketime:faketime \
    nginx:nginx promtool:prometheus chromium:chromium luacheck:lua-check
  npm ci
  npm ci --prefix test/nest11
  npm ci --prefix test/oldest
  npm ci --prefix test/auth-sdks
  npm ci --prefix test/vendure
  npm ci --prefix test/recipes
  npm run lint
  luacheck lib
  npm run typecheck
  npm test
  ;;
*)
  echo 'Usage: scripts/test.sh [--all]' >&2
  exit 2
  ;;
esac
