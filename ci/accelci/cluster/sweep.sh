# End each process whose NODE_STEP starts with $1, and the rest of its process group.
# The variable finds processes that left the group, and the group finds those that unset it.
sweep() {
  marker="NODE_STEP=$1" groups=" " pattern=none
  for signal in TERM 0 0 0 0 0 0 0 0 0 0 0 0 0 0 KILL KILL KILL; do
    for path in $(grep -lsF -e "$marker" /proc/[0-9]*/environ); do
      { read -r stat <"${path%environ}stat"; } 2>/dev/null || continue
      set -- ${stat##*) }
      [ "$3" -gt 1 ] || continue
      case $groups in *" $3 "*) ;; *) groups="$groups$3 " pattern="$pattern|$3" ;; esac
    done
    # Zombies do not count: in a container, nothing may ever reap them.
    [ "$pattern" != none ] && grep -qsE "\) [^Z] [0-9]+ ($pattern) " /proc/[0-9]*/stat || return 0
    for group in $groups; do kill -s "$signal" -- "-$group" 2>/dev/null; done
    sleep 0.1
  done
}
