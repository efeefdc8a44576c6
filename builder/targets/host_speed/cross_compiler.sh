# Builds the compilers proper from Debian's source, as the suite's cross compiler was configured.
# Arguments: the target's triplet, its Debian architecture, and the number of jobs.
set -eu
triplet=$1 architecture=$2 jobs=$3
export DEB_VENDOR=Debian DEB_TARGET_ARCH=$architecture DEB_BUILD_OPTIONS=parallel=$jobs

cd /tmp
cp -a /usr/src/gcc-*/debian .
ln -s /usr/src/gcc-*/*.tar.* .
make -f debian/rules patch

options=$("$triplet-gcc" -v 2>&1 | sed -n 's/^Configured with: [^ ]*//p')
mkdir objects && cd objects
eval ../src/configure "$options" '--with-pkgversion="Debian $(dpkg-parsechangelog -l../debian/changelog -SVersion)"' \
  --enable-languages=c,c++,fortran,lto --disable-bootstrap --disable-nls CFLAGS=-O2 CXXFLAGS=-O2
make -j"$jobs" all-gcc TARGET-gcc="cc1 cc1plus f951 lto1"

folder=/build/usr$(dirname "$("$triplet-gcc" -print-prog-name=cc1)" | sed 's,^/usr,,')
install -D -s -t "$folder" gcc/cc1 gcc/cc1plus gcc/f951 gcc/lto1
