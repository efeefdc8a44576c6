#!/.hs/bin/bash -p
# Stands in for a program that describes ELF files, with which scripts ask what machine this is.
# Given a host's tool, it asks for the build to start again without that, as the twin would.
declare -A replaced=(@replaced@)
for argument; do
  for place in "${!replaced[@]}"; do
    [[ $argument -ef $place && ! $place -ef @emulated_root@$place ]] &&
      /.hs/bin/ln -sf "${replaced[$place]}"$'\t'"${0##*/} reads $argument" /dev/shm/.emulate
  done
done
exec -a "$0" @emulated@ "$@"
