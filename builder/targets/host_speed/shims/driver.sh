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
[[ $stops_early && $has_source && $0 == /usr/bin/* && ! $GCC_EXEC_PREFIX$COMPILER_PATH ]] &&
  are_compared "$@" || emulate "$@"
exec -a "$0" "$cross" "-B$compilers/" "-specs=$specs" "$@"
