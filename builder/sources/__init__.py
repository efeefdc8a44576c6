"""Where source code comes from: an index, a file or a folder. Each gives an `Sdist`."""
