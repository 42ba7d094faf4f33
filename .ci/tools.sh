# Installs the programs that the checks need and Debian lacks.

source examples/support/servers.sh

# Puts a command from conda-forge on the PATH, if it is missing.
install_conda() {
  local prefix=$target/tools/$1
  command -v "$1" >/dev/null && return
  if [[ ! -x $prefix/bin/$1 ]]; then
    command -v micromamba >/dev/null || fail "install $1, or micromamba so that this script can"
    micromamba create --quiet -y -p "$prefix" -c conda-forge "$1" >/dev/null
  fi
  PATH=$PATH:$prefix/bin
}
