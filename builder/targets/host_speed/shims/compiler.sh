#!/.hs/bin/bash -p
# Stands in for cc1, cc1plus, f951 or lto1: runs the cross compiler as the native one would have run.
cross=@cross@ cross_for_lto=@cross_for_lto@ emulated=@emulated@ includes=(@includes@) ident=@ident@
@check@
# A precompiled header is an image of the compiler's memory, which only that compiler can read.
has_precompiled=/dev/shm/.precompiled-${emulated##*/}
[[ " $*" == *' --output-pch'* ]] && : >"$has_precompiled"
are_compared "$@" && [[ ! -e $has_precompiled ]] || emulate "$@"

output= previous= makes_assembly=1
for argument in "${compared[@]}"; do
  case $argument in
    @lto@) cross=$cross_for_lto ;;
    -E | -fsyntax-only) makes_assembly= ;;
  esac
  [[ $previous == -o ]] && output=$argument
  previous=$argument
done
[[ $cross ]] || emulate "$@"
export GLIBC_TUNABLES=@tunables@
# No flag marks a folder as one of C++ headers, which the preprocessor's output shows.
cxx_includes=@cxx_includes@
export CPLUS_INCLUDE_PATH=${CPLUS_INCLUDE_PATH:+$CPLUS_INCLUDE_PATH:}$cxx_includes
[[ $ident && $makes_assembly ]] || exec -a "$0" "$cross" "${includes[@]}" "$@"

# The two compilers sign their output with different Debian versions.
sign=(/.hs/bin/sed -e $'s/^\t\\.ident\t"GCC: .*/\t.ident\t'"$ident/")
if [[ $output == - ]]; then
  set -o pipefail
  (exec -a "$0" "$cross" "${includes[@]}" "$@") | LC_ALL=C "${sign[@]}"
else
  (exec -a "$0" "$cross" "${includes[@]}" "$@") &&
    { [[ ! -f $output ]] || LC_ALL=C "${sign[@]}" -i -- "$output"; }
fi
status=$?
# The driver words its message by the signal, as when the compiler is killed for memory.
((status > 128)) && kill "-$((status - 128))" $$
exit $status
