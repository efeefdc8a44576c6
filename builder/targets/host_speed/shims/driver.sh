#!/.hs/bin/bash -p
# Stands in for gcc or g++. The cross driver's search paths and version are not the native one's,
# so it gets only those commands that compile C or C++ and ask nothing.
cross=@cross@ emulated=@emulated@ compilers=@compilers@ specs=@specs@

stops_early= has_source=
for argument; do
  case $argument in
    -c | -S | -E) stops_early=1 ;;
    -v | -'###' | --* | -print* | -dump* | -time* | -x* | -B* | -specs* | @* | *=native* | \
      -fplugin* | -no-canonical-prefixes)
      [[ $argument == --param* ]] || exec -a "$0" "$emulated" "$@" ;;
    -*) ;;
    *.c | *.cc | *.cpp | *.cxx | *.S) has_source=1 ;;
  esac
done
if [[ $stops_early && $has_source && $0 == /usr/bin/* && ! $GCC_EXEC_PREFIX$COMPILER_PATH ]]; then
  exec -a "$0" "$cross" "-B$compilers/" "-specs=$specs" "$@"
fi
exec -a "$0" "$emulated" "$@"
