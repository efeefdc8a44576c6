#!/.hs/bin/bash -p
# Stands in for as.
cross=@cross@ emulated=@emulated@
@check@
are_compared "$@" || emulate "$@"
exec -a "$0" "$cross" "$@"
