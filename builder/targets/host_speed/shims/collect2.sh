#!/.hs/bin/bash -p
# Stands in for collect2. A cross one looks for a plain `ld` only in COMPILER_PATH.
cross=@cross@ emulated=@emulated@
@check@
are_compared "$@" || emulate "$@"
COMPILER_PATH=$COMPILER_PATH:$PATH exec -a "$0" "$cross" "$@"
