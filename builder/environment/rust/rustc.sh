#!/.hs/bin/bash -p
# Stands in for rustc. Code for the target takes its standard library and linker from the root.
# Build scripts and procedural macros, for which cargo names no target, are made for the host.
if [[ -n $MATURIN_HOST_TRIPLE && $1 == -vV && $(</proc/$PPID/comm) == maturin ]]; then
  # In a cross build maturin wants a Python of the host's word size, and does not tell PyO3 the
  # target's. So it is shown a native one.
  /.hs/bin/rustc -vV | while IFS= read -r line; do
    [[ $line == host:* ]] && line="host: $MATURIN_HOST_TRIPLE"
    echo "$line"
  done
  exit
fi
export GLIBC_TUNABLES=@tunables@
for argument; do
  [[ $argument == --target || $argument == --target=* ]] && exec /.hs/bin/rustc --sysroot /usr "$@"
done
[[ -n $MATURIN_HOST_TRIPLE && $* == *extra-filename=* ]] && source /.vendor/host-crate
exec /.hs/bin/rustc -C linker=/.vendor/host-cc "$@"
