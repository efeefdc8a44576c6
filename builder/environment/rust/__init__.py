"""Rust extensions: the toolchain, and crates fetched by the host."""
