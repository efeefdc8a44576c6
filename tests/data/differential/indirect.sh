# Makes lib/libouter.so, which needs lib/libinner.so and does not say where that is.
mkdir lib
gcc -shared -fPIC one.c -o lib/libinner.so
echo 'int one(void); int outer(void) { return one(); }' >outer.c
gcc -shared -fPIC outer.c -Llib -linner -o lib/libouter.so
