#!/.hs/bin/bash -p
# Stands in for ld.bfd: runs the cross linker, with the LTO plugin that it can load.
cross=@cross@ emulated=@emulated@ plugin=@plugin@
@check@
# Only a native linker looks in these two variables for the libraries that other libraries need.
# -rpath-link does the same for the second, but is searched before -rpath and not after it.
are_compared "$@" && [[ ! $LD_RUN_PATH ]] || emulate "$@"
arguments=() previous=
for argument; do
  case $argument in
    @*) emulate "$@" ;; # It may name a plugin.
    -rpath* | --rpath* | -R*) [[ $LD_LIBRARY_PATH ]] && emulate "$@" ;;
  esac
  if [[ $previous == -plugin ]]; then
    [[ $plugin && $argument == */liblto_plugin.so ]] || emulate "$@"
    argument=$plugin
  fi
  arguments+=("$argument")
  previous=$argument
done
[[ $LD_LIBRARY_PATH ]] && arguments+=(-rpath-link "$LD_LIBRARY_PATH")
exec -a "$0" "$cross" "${arguments[@]}"
