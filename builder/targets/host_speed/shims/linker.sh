#!/.hs/bin/bash -p
# Stands in for ld.bfd: runs the cross linker, with the LTO plugin that it can load.
cross=@cross@ emulated=@emulated@ plugin=@plugin@

arguments=() previous=
for argument; do
  if [[ $argument == @* ]] && [[ $(<"${argument#@}") == *-plugin* ]]; then
    exec -a "$0" "$emulated" "$@"
  elif [[ $previous == -plugin ]]; then
    [[ $argument == */liblto_plugin.so ]] || exec -a "$0" "$emulated" "$@"
    argument=$plugin
  fi
  arguments+=("$argument")
  previous=$argument
done
# Only a native linker looks there for the libraries that other libraries need.
[[ $LD_LIBRARY_PATH ]] && arguments+=(-rpath-link "$LD_LIBRARY_PATH")
exec -a "$0" "$cross" "${arguments[@]}"
