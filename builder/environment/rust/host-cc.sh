#!/.hs/bin/bash -p
# The host's C compiler, for what cargo builds to run during the build.
exec /.hs/bin/gcc --sysroot=/.hs -B/.hs/bin -Wl,--dynamic-linker=/.hs/ld.so "$@"
