# Hold a host's lock for the length of a run. When the input closes or the heartbeats stop, end the
# run's processes and remove its folder. An input line is empty for a heartbeat, or is
# `STEP [CONTAINER]` to stop that step.
# hosts.py defines sweeper, run, owner, evicts, base, shared, containers, check_seconds and
# in_container().
eval "$sweeper"
trap '' HUP PIPE
trap 'exit 1' TERM INT

# End the processes marked $1, on the host and in the containers named in $2.
stop() {
  waiting=
  for container in $2; do
    in_container "$container" sh -c "$sweeper sweep $1" </dev/null >/dev/null 2>&1 9>&- &
    waiting="$waiting $!"
  done
  sweep "$1"
  [ -z "$waiting" ] || wait $waiting
  return 0
}

clear_away() {
  # Move it first, so that a step that is just starting finds no folder.
  mv "$1" "$1.old" 2>/dev/null
  name=${1##*/accelci-run-}
  stop "${name%.old}." "$containers"
  rm -rf "$1" "$1.old" 2>/dev/null
}

if [ -n "$shared" ]; then
  if [ -z "$base" ]; then
    base=${TMPDIR:-/tmp}/accelci-nodes-$(id -u)
    [ -d "$base" ] || mkdir -m 700 "$base"
    [ -O "$base" ] || { echo "$base belongs to another user. Set remote-dir." && exit 1; }
  fi
  cd 2>/dev/null
  [ -d "$base" ] || mkdir -p "$base"
  cd "$base" && base=$PWD && exec 9>>accelci.lock || exit 1
  for program in flock setsid; do
    command -v $program >/dev/null || { echo "The host has no $program. Install util-linux." && exit 1; }
  done
  if ! flock -n 9; then
    read -r pid holder other <accelci.lock
    tries=8 # A run that has just ended may still be cleaning up.
    if [ "$evicts" = "*" ] || [ "$evicts" = "$holder" ]; then
      # Spare a keeper of this same run, which is on another host that shares the folder.
      [ "${other%.*}" = "${run%.*}" ] || { kill "$pid" && tries=26; }
    fi
    until sleep 0.5 && flock -n 9; do
      [ $((tries -= 1)) -gt 0 ] || { echo "$run busy $holder $other" && exit 1; }
    done
  fi
  echo "$$ $owner $run" >accelci.lock
  for stale in "$base"/accelci-run-*; do
    [ ! -e "$stale" ] || clear_away "$stale"
  done
fi

folder=$base/accelci-run-$run
trap 'trap "" TERM INT; clear_away "$folder"; kill -s KILL 0' EXIT
mkdir -m 700 "$folder" && mkdir "$folder/tree" "$folder/results" || exit 1
(
  while sleep "$check_seconds" && rm "$folder/heartbeat"; do :; done
  kill $$
) </dev/null >/dev/null 2>&1 9>&- &

set -- ${SSH_CONNECTION:-- - - -}
echo "$run ready $3 $4 ${USER:-$(id -un)} $folder"
while read -r step inside; do
  true >"$folder/heartbeat"
  [ -z "$step" ] || { stop "$run.$step." "$inside" && echo "$run stopped $step"; }
done
