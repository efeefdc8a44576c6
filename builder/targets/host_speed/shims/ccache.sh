#!/.hs/bin/bash -p
# Stands in for gcc or g++: calls ccache, which calls this again for the compiler itself.
if [[ $BUILDER_BELOW_CCACHE ]]; then
  [[ @shim@ ]] && source @shim@
  exec -a "$0" @driver@ "$@"
fi
export BUILDER_BELOW_CCACHE=1 CCACHE_DIR=@store@ CCACHE_COMPILERCHECK=string:@inputs@
export CCACHE_CONFIGPATH=/dev/null CCACHE_COMPILERTYPE=gcc CCACHE_MAXSIZE=5G CCACHE_TEMPDIR=/tmp
# Always preprocess: ccache's direct mode misses a new header that hides an old one.
export CCACHE_NODIRECT=1 CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
exec /.hs/bin/ccache "$0" "$@"
