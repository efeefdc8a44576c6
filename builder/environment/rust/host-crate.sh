# The part of rustc.sh for a crate that cargo compiles for the host.
#
# A build script that tests its own CPU, as with cfg(target_arch), must find the target's. Such a
# script is compiled for the target too, and so are its libraries, whose commands are kept for that.
commands=/dev/shm/.rustc
tests_its_cpu='target_(abi|arch|feature|has_atomic|pointer_width) *= *"|consts::ARCH'
tests_its_cpu+='|size::BITS|size_of::<([iu]size|\*|[a-z:]*c_u?long>)'

# Repeats one of cargo's commands for the target, after those of the libraries that it names.
compile_for_target() {
  local argument previous library arguments=()
  for argument; do
    if [[ $previous == --out-dir ]]; then
      argument=$for_target
    elif [[ $previous == --extern && $argument =~ ^(.*)=.*/(.*)\.(rlib|rmeta)$ ]]; then
      library=${BASH_REMATCH[2]} argument=${BASH_REMATCH[1]}=$for_target/$library.rlib
      [[ -f ${argument#*=} ]] || (source "$commands/$library" && compile_for_target "$@") || return
    fi
    arguments+=("$argument") previous=$argument
  done
  /usr/bin/rustc --target "$MATURIN_HOST_TRIPLE" -L "dependency=$for_target" "${arguments[@]}"
}

for argument; do
  [[ $previous == --crate-name ]] && crate=$argument
  [[ $previous == --out-dir ]] && folder=$argument
  [[ $argument == extra-filename=* ]] && suffix=${argument#*=}
  previous=$argument
done

if [[ $crate != build_script_* ]]; then
  [[ -d $commands ]] || mkdir -p $commands
  { export -p; echo "cd ${PWD@Q}; set -- ${*@Q}"; } >"$commands/lib$crate$suffix"
  return
fi

/.hs/bin/rustc -C linker=/.vendor/host-cc "$@" || exit
script=$folder/$crate$suffix for_target=$folder/for-target
# Each source file has a line of its own among the script's dependencies.
while read file; do
  [[ $file == *: && -f ${file%:} && $(<"${file%:}") =~ $tests_its_cpu ]] && is_needed=1
done <"$script.d" 2>/dev/null
[[ -n $is_needed ]] || exit 0

rm -rf "$for_target" && mkdir "$for_target" || exit
if ! compile_for_target "$@" &>"$for_target/log"; then
  echo "error: the build script of $CARGO_PKG_NAME tests its CPU, but links only for the host" >&2
  exit 1
fi
mv "$script" "$script.host" || exit
cat >"$script" <<END
#!/.hs/bin/bash -p
[[ \$TARGET == "\$HOST" ]] && exec ${script@Q}.host
unset LIBCLANG_PATH
exec ${for_target@Q}/$crate$suffix
END
exec chmod +x "$script"
