#!/bin/sh
# Runs ninja with the build's share of the cores. A later -j outranks this one.
exec ninja ${MAX_JOBS:+"-j$MAX_JOBS"} "$@"
