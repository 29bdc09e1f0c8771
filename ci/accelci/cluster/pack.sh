# Write tar archives of the files at and below the given paths, one after another.
# A link to a folder is followed, unless that folder holds the link or has been packed already.
# $PACK is this script, and $FOLLOWED a file with a line for each folder that a link has led to.
export TAR_OPTIONS=--no-unquote # GNU tar would take a backslash in a name for an escape.
failed=0
# tar exits with 1 for a file that changed while it was read.
files='tar -chf - "$@"; [ $? -le 1 ]'
for path; do
  if [ -f "$path" ]; then
    sh -c "$files" sh "$path" || failed=1
  elif [ -d "$path" ]; then
    if [ -L "$path" ]; then
      target=$(cd -P "$path" && pwd -P) && here=$(cd -P "${path%/*}" && pwd -P) || exit
      case $here/ in "${target%/}/"*) continue ;; esac
      [ "$target" != "$(pwd -P)/results" ] || continue # results is packed anyway.
      ! grep -qsxF -e "$target" "$FOLLOWED" || continue
      printf '%s\n' "$target" >>"$FOLLOWED"
    fi
    find -H "$path" -type f -exec sh -c "$files" sh {} + \
      -o -type l -exec sh -c 'eval "$PACK"' sh {} + || failed=1
  fi
done
exit $failed
