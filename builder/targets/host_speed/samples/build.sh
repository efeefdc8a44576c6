# Builds the samples into the current folder, with the flags that Python's builds use.
# The three parts run side by side. Each stops at its first failure.
set -e
samples=$(dirname "$0")
flags="-g -fPIC -fwrapv -fstack-protector-strong -D_FORTIFY_SOURCE=2"
trap wait EXIT

(
  gcc $flags -O2 -c "$samples/sample.c" -o c.o
  g++ $flags -O2 -c "$samples/sample.cc" -o c++.o
  g++ -shared -Wl,-O1 c.o c++.o -lm -o linked.so
) &
linked=$!

(
  gcc $flags -O3 -pipe -ffast-math -fstack-clash-protection -c "$samples/sample.c" -o c-fast.o
  gcc -g -fPIC -O3 -c "$samples/sample.c" -o c-plain.o
  g++ -g -fPIC -O0 -c "$samples/sample.cc" -o c++-plain.o
) &
compiled=$!

# What the driver asks of the compiler and the assembler.
for command in "gcc -c" "g++ -E -MD -pthread" "gcc -S -std=c99 -Wa,-W"; do
  $command -wrapper echo -save-temps "$samples/sample.c" 2>&1 || :
done | sed 's,^[^ ]*/,,' >driver.txt
# What is missing shows which tool failed, so Fortran must not keep the linker from its turn.
if command -v gfortran >/dev/null; then
  gfortran -g -fPIC -O3 -J/tmp -c "$samples/sample.f90" -o fortran-plain.o || :
  gfortran -g -fPIC -O2 -J/tmp -fstack-protector-strong -c "$samples/sample.f90" -o fortran.o || :
fi
gcc -c "$samples/sample.s" -o assembly.o
gcc $flags -O2 -flto -frandom-seed=1 -c "$samples/sample.c" -o lto.o
gcc $flags -O2 -flto -shared "$samples/sample.c" -o lto.so

wait $linked
wait $compiled
