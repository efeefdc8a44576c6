#!/.hs/bin/bash -p
# Stands in for as. `cross` computes with the target's word size, and `wide` with the host's.
cross=@cross@ wide=@wide@ objcopy=@objcopy@ emulated=@emulated@
@check@
are_compared "$@" || emulate "$@"

output=a.out inputs=() previous=
for argument in "${compared[@]}"; do
  case $previous in
    -o) output=$argument ;;
    -I | --defsym | --debug-prefix-map) ;;
    *) [[ $argument == -?* ]] || inputs+=("$argument") ;;
  esac
  previous=$argument
done
own=/dev/shm/.as-$$ piped=/dev/null
trap '/.hs/bin/rm -f "$own".*' EXIT
[[ ${inputs[*]:--} == - ]] && { piped=$own.s inputs=$own.s; /.hs/bin/cat >"$piped"; exec <"$piped"; }
# The input may have to be read twice.
for reason in "${inputs[@]}"; do [[ -f $reason ]] || emulate "$@"; done

# A row of the line table that resets its view has two encodings, and where an assembler's blocks
# of memory end decides between them. Neither host's assembler always chooses as the target's does,
# and recorded wheels have the wide one's choice. So its file is kept, if only debug data differ.
second=
if [[ $wide != "$cross" ]] && /.hs/bin/grep -qsF 'view -0' -- "${inputs[@]}"; then
  (exec -a "$0" "$wide" "$@" -o "$own.o" <"$piped" &>/dev/null) &
  second=$!
fi

# Only the target's assembler can say that a source is wrong: on x86, dividing the least integer
# by -1 traps.
if ! (exec -a "$0" "$cross" "$@") 2>"$own.messages"; then
  [[ -f $piped ]] && exec <"$piped"
  wait
  /.hs/bin/rm -f "$own".*
  reason=failed
  emulate "$@"
fi
[[ -s $own.messages ]] && /.hs/bin/cat "$own.messages" >&2

without_debug_data() { "$objcopy" --strip-debug "$1" "$own.plain" && /.hs/bin/sha256sum <"$own.plain"; }
[[ $second ]] && wait "$second" 2>/dev/null && [[ -f $output ]] &&
  expected=$(without_debug_data "$output") && [[ $(without_debug_data "$own.o") == "$expected" ]] &&
  /.hs/bin/cat "$own.o" >"$output"
exit 0
