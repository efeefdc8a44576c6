# Compiles Rust's standard library into a folder like /usr/lib/rustlib.
# Arguments: the folder that has Debian's source, and the triple.
set -eu
library=$1 triple=$2
[ -d "$library/vendor" ] || { echo "Debian's source lacks the crates that it needs."; exit 1; }

# cargo compiles the library for the sake of a crate, so it gets an empty one.
cd /tmp
: >empty.rs
cat >Cargo.toml <<END
cargo-features = ["profile-rustflags"]
package = { name = "empty", edition = "2021" }
lib.path = "empty.rs"

[profile.release]
codegen-units = 1
# An object file for each function, so that none clashes with libgcc's.
package.compiler_builtins.codegen-units = 10000
package.panic_abort.rustflags = ["-Cpanic=abort"]
END

# Only this command may use unstable features. The bitcode is for packages that ask for LTO, and
# the metadata keeps the library's own copy of a crate apart from a package's.
RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Cembed-bitcode=yes \
  __CARGO_DEFAULT_LIB_METADATA=std __CARGO_TESTS_ONLY_SRC_ROOT=$library \
  cargo build --offline --release --target "$triple" \
  -Zbuild-std=std,panic_abort,panic_unwind,proc_macro \
  --config 'source.crates-io.replace-with="debian"' \
  --config "source.debian.directory=\"$library/vendor\""

find "target/$triple" -name '*.rlib' ! -name 'libempty*' \
  -exec install -D -m 644 -t "/build/$triple/lib" {} +
