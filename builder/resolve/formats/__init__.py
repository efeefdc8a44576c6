"""One reader for each kind of TOML file that lists requirements."""
