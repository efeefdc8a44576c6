#!/.hs/bin/bash -p
# Stands in for gcc or g++. The cross driver's search paths and version are not the native one's,
# so it gets only those commands that compile and ask nothing.
cross=@cross@ emulated=@emulated@ compilers=@compilers@ specs=@specs@
@check@
stops_early= has_source=
for argument; do
  case $argument in
    -c | -S | -E) stops_early=1 ;;
    @* | *=native*) emulate "$@" ;;
    [!-]*.c | [!-]*.cc | [!-]*.cpp | [!-]*.cxx | [!-]*.S) has_source=1 ;;
  esac
done
hash -- "$0" 2>/dev/null
path=${BASH_CMDS[$0]:-$0}
[[ $stops_early && $has_source && $path == /usr/bin/* && ! $GCC_EXEC_PREFIX$COMPILER_PATH ]] &&
  are_compared "$@" || emulate "$@"
exec -a "$path" "$cross" "-B$compilers/" "-specs=$specs" "$@"
