# Helpers for scripts that run real servers on loopback. What they start ends with the script.

scratch=$(mktemp -d)
target=${CARGO_TARGET_DIR:-$PWD/target}
trap 'stop TERM $(jobs -p); rm -rf "$scratch"' EXIT

fail() {
  echo "FAILED: $*" >&2
  tail -n 15 "$scratch"/*.log >&2 2>/dev/null || true
  exit 1
}

# Installs the Debian package of each command that is missing. Arguments are command:package.
install_debian() {
  local missing=() pair sudo=()
  for pair; do
    PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  PATH=$PATH:/usr/sbin
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints ports that nothing listens on, below the range that the kernel gives to clients.
free_ports() {
  local port taken
  taken=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true)
  for port in $(shuf -i 20000-29999 -n 100); do
    [[ $taken == *"$(printf ':%04X ' "$port")"* ]] || echo "$port"
  done | sed -n "1,$1p" | xargs
}

# Runs a command in the background, with its output in a log of this name. `$!` is its process.
start() {
  "${@:2}" >>"$scratch/$1.log" 2>&1 &
}

# Sends a signal to processes that this script started, and waits for them.
stop() {
  (($# > 1)) || return 0
  { kill -s "$@" && wait "${@:2}"; } 2>/dev/null || true
}

# Repeats a command until it succeeds, for up to half a minute.
wait_for() {
  for _ in {1..150}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  fail "gave up waiting for: $*"
}

# Starts PostgreSQL. `$database` then connects to it, and `$postgres_bin` has its programs.
start_database() {
  local as=() port
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_debian initdb:postgresql
  postgres_bin=$(dirname "$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)")
  port=$(free_ports 1)
  database="host=127.0.0.1 port=$port user=example dbname=postgres"
  mkdir "$scratch/db"
  if ((EUID == 0)); then # PostgreSQL does not run as root.
    chmod a+x "$scratch" && chown postgres "$scratch/db"
    as=(setpriv --reuid postgres --regid postgres --clear-groups)
  fi
  as+=(env -C "$scratch/db")
  "${as[@]}" "$postgres_bin/initdb" -D . -U example --auth trust --no-sync >"$scratch/initdb.log"
  start postgres "${as[@]}" "$postgres_bin/postgres" -D . -h 127.0.0.1 -p "$port" -k '' -c fsync=off -c max_connections=300
  wait_for "$postgres_bin/psql" -qd "$database" -c 'SELECT 1'
}
