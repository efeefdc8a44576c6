#!/.hs/bin/bash -p
# Stands in for rustc. Code for the target takes its standard library and linker from the root.
# Build scripts and procedural macros, for which cargo names no target, are made for the host.
for argument; do
  [[ $argument == --target || $argument == --target=* ]] && exec /.hs/bin/rustc --sysroot /usr "$@"
done
exec /.hs/bin/rustc -C linker=/.vendor/host-cc "$@"
