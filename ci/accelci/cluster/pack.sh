# Writes tar archives of the files at and below the given paths, one after another.
# Links are followed, but for those that lead back to a folder which is being packed.
# $PACK is this script. $1 has a line for the folder of each link that was followed to get here.
entered=$1 failed=0 newline='
'
shift
# tar exits with 1 for a file that changed while it was read.
files='tar -chf - "$@"; [ $? -le 1 ]'
for path; do
  if [ -f "$path" ]; then
    sh -c "$files" sh "$path" || failed=1
  elif [ -d "$path" ]; then
    target=$(cd -P "$path" && pwd -P) && here=$(cd -P "${path%/*}" && pwd -P) || exit
    case $entered$newline$here/ in *"$newline${target%/}/"*) continue ;; esac
    find -H "$path" -type f -exec sh -c "$files" sh {} + \
      -o -type l -exec sh -c 'eval "$PACK"' sh "$entered$newline$here/" {} + || failed=1
  fi
done
exit $failed
