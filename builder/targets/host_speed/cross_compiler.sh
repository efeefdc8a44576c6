# Builds the compilers proper from Debian's source, as the suite's cross compiler was configured.
# Arguments: the target's triplet, its Debian architecture, and the number of jobs.
set -eu
triplet=$1 architecture=$2 jobs=$3
export DEB_VENDOR=Debian DEB_TARGET_ARCH=$architecture DEB_BUILD_OPTIONS=parallel=$jobs

cd /tmp
cp -a /usr/src/gcc-*/debian .
ln -s /usr/src/gcc-*/*.tar.* .
make -f debian/rules patch

# A third of a file's time goes on the same few headers. Each file starts with config.h, so GCC takes
# these in its place, unless the file has first defined a macro that they test.
printf '#include "%s.h"\n' config system coretypes backend tree >usual.h
cat >>src/gcc/Makefile.in <<'END'
ifneq ($(wildcard /tmp/usual.h),)
$(OBJS): private COMPILER += -Iprecompiled
$(OBJS): | precompiled/config.h.gch
precompiled/config.h.gch: | $(generated_files)
	mkdir -p $(@D) && $(COMPILER) $(ALL_COMPILERFLAGS) $(ALL_CPPFLAGS) -x c++-header /tmp/usual.h -o $@
endif
# These are large, and little time is spent in them.
$(F95_OBJS) insn-emit.o insn-opinit.o insn-output.o generic-match.o: private override CXXFLAGS += -O0
END

options=$("$triplet-gcc" -v 2>&1 | sed -n 's/^Configured with: [^ ]*//p')
mkdir objects && cd objects
eval ../src/configure "$options" '--with-pkgversion="Debian $(dpkg-parsechangelog -l../debian/changelog -SVersion)"' \
  --enable-languages=c,c++,fortran,lto --disable-bootstrap --disable-nls --disable-analyzer \
  CFLAGS=-O1 '"CXXFLAGS=-O1 -w --param=ggc-min-heapsize=400000"'
compile() { make -j"$jobs" "$@" all-gcc TARGET-gcc="cc1 cc1plus f951 lto1"; }
# A few files need the headers in their own order.
compile --keep-going || { rm ../usual.h; compile; }

folder=/build/usr$(dirname "$("$triplet-gcc" -print-prog-name=cc1)" | sed 's,^/usr,,')
install -D -s -t "$folder" gcc/cc1 gcc/cc1plus gcc/f951 gcc/lto1
