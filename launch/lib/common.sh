# shellcheck shell=bash
# What every launcher needs. Each sources this, and opens with the comment that is its --help.
set -eo pipefail
dry_run=

usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

fail() {
  echo "${0##*/}: $*" >&2
  exit 2
}

# The words as one line, which a shell reads back as the same words.
quoted() {
  local line
  printf -v line '%q ' "$@"
  printf '%s\n' "${line% }"
}

run() { if [[ $dry_run ]]; then quoted "$@"; else "$@"; fi; }

need_count() { [[ $2 =~ ^[1-9][0-9]*$ ]] || fail "$1 takes a whole number, at least 1."; }

# Hands each "--name VALUE" or "--name=VALUE" to the script's `option`, and each of `switches` too.
# What follows "--" becomes `arguments`, and other words become `words`.
# shellcheck disable=SC2034
parse() {
  words=() arguments=()
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --dry-run) dry_run=1 ;;
      --) shift && arguments=("$@") && return ;;
      --*=*) option "${1%%=*}" "${1#*=}" || fail "unknown option ${1%%=*}. See --help." ;;
      --*)
        if [[ " ${switches-} " == *" $1 "* ]]; then
          option "$1" 1
        else
          option "$1" "${2-}" || fail "unknown option $1. See --help."
          (($# > 1)) || fail "$1 needs a value."
          shift
        fi
        ;;
      *) words+=("$1") ;;
    esac
    shift
  done
}

need_arguments() { ((${#arguments[@]})) || fail "give the arguments of mvmoco after --. See --help."; }
