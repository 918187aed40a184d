#!/usr/bin/env bash
# What the scripts/setup-* scripts share. With --dry-run, they print what they would do and change nothing.
set -euo pipefail
checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
# Debian leaves these off an ordinary user's PATH, and a dry run needs them too.
PATH=$PATH:/usr/sbin:/sbin

dry_run='' words=()
for word in "$@"; do
  case $word in
    --dry-run) dry_run=yes ;;
    -h | --help) sed -n '2,4s/^# \?//p' "$0" && exit ;;
    *) words+=("$word") ;;
  esac
done
set -- "${words[@]}"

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
# The file may hold the page's token, so it keeps its mode, and its other lines are not shown.
remember() {
  local file=$checkout/.env line="$1='$2'" others
  echo ">> $file: $line"
  [[ ! $dry_run ]] || return 0
  others=$(grep -asv "^$1=" "$file" || true)
  printf '%s\n' ${others:+"$others"} "$line" >"$file"
  chown --reference "$checkout" "$file"
}
