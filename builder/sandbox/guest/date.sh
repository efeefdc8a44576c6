#!/bin/sh
# Tells another time of day, unless an argument names the time.
for argument; do
  case $argument in
    -[dfr]* | -u[dfr]* | --da* | --f* | --ref*) exec /bin/date "$@" ;;
  esac
done
exec /bin/date --date='@WHEN@' "$@"
