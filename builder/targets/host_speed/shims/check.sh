# A script is not told the name that it was called by, so its launcher passes that first.
[[ ${0%/*} == @shims@ ]] && BASH_ARGV0=$1 && shift

# Succeeds if every argument is of a kind that has been compared with the emulated tool.
# `compared` collects them, with those of response files.
compared=() reason=
are_compared() {
  local words
  while (($#)); do
    case $1 in
      @with_value@) compared+=("$1" "$2"); shift ;;
      @*)
        reason=$1
        [[ -f ${1#@} ]] || return
        read -rd '' -a words <"${1#@}"
        # Quotes and backslashes would have to be read as the tool reads them.
        [[ ${words[*]} != *[\"\'\\]* ]] && are_compared "${words[@]}" || return ;;
      @alone@) compared+=("$1") ;;
      *) reason=$1; return 1 ;;
    esac
    shift
  done
}

# Runs the root's own tool. A build that makes this file can see there what ran under QEMU, and why.
emulate() {
  [[ -f /dev/shm/.emulated-tools ]] && echo "${emulated##*/} $reason" >>/dev/shm/.emulated-tools
  exec -a "$0" "$emulated" "$@"
}
