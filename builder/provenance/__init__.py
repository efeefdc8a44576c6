"""Signed statements of where a wheel came from: in-toto, SLSA provenance and DSSE."""
