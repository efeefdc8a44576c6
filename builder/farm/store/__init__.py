"""The farm's files, in a folder or a bucket."""
