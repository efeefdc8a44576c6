#!/.hs/bin/bash -p
# Stands in for cc1, cc1plus, f951 or lto1: runs the cross compiler as the native one would have run.
cross=@cross@ emulated=@emulated@ includes=(@includes@) ident=@ident@ wary=@wary@

output= previous= makes_assembly=1
for argument; do
  case $argument in
    -nostdinc* | -isysroot* | --sysroot* | -iprefix | -fplugin* | -cpp=*)
      exec "$emulated" "$@" ;;
    -fstack-protector* | -fstack-clash-protection | -flto*) [[ $wary ]] && exec "$emulated" "$@" ;;
    -E) makes_assembly= ;;
  esac
  [[ $previous == -o ]] && output=$argument
  previous=$argument
done
[[ $ident && $makes_assembly ]] || exec "$cross" "${includes[@]}" "$@"

# The two compilers sign their output with different Debian versions.
sign=(/.hs/bin/sed -e $'s/^\t\\.ident\t"GCC: .*/\t.ident\t'"$ident/")
if [[ $output == - ]]; then
  set -o pipefail
  "$cross" "${includes[@]}" "$@" | LC_ALL=C "${sign[@]}"
else
  "$cross" "${includes[@]}" "$@" && { [[ ! -f $output ]] || LC_ALL=C "${sign[@]}" -i -- "$output"; }
fi
status=$?
# The driver words its message by the signal, as when the compiler is killed for memory.
((status > 128)) && kill "-$((status - 128))" $$
exit $status
