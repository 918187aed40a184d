#!/usr/bin/env bash
# What the scripts/setup-* scripts share. With --dry-run first, they print what they would do and change nothing.
set -euo pipefail
checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
dry_run=
if [[ ${1:-} == --dry-run ]]; then
  dry_run=yes
  shift
fi

fail() {
  echo "scripts/${0##*/}: $*" >&2
  exit 1
}

[[ $dry_run ]] || ((EUID == 0)) || fail "run it with sudo, or see what it would do with --dry-run"

run() {
  echo "+ $*"
  [[ $dry_run ]] || "$@"
}

# put FILE: writes standard input to it.
put() {
  echo "> $1"
  if [[ $dry_run ]]; then cat; else install -D -m 644 /dev/stdin "$1"; fi
}

# remember NAME VALUE: sets a variable in the checkout's .env, which docker compose reads.
remember() {
  local file=$checkout/.env others
  others=$(grep -sv "^$1=" "$file" || true)
  printf "%s%s='%s'\n" "${others:+$others$'\n'}" "$1" "$2" | put "$file"
  run chown --reference "$checkout" "$file"
}
