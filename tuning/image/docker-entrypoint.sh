#!/bin/sh
# Runs the container's command. A server that is started as root runs as the owner of its data.
set -eu

case ${1-} in
'' | -* | *.conf) set -- redis-server "$@" ;;
*)
    # Whatever is no program is a subcommand, a configuration file, or a slip that slotwise names.
    [ -x "$(command -v "$1")" ] || set -- slotwise "$@"
    ;;
esac

case ${1##*/}:${2-} in
# Of the subcommands, only the doctor must see what the server would.
slotwise:[a-z]*) [ "$2" = doctor ] || [ -f "$2" ] || exec "$@" ;;
slotwise:* | redis-server:* | redis-sentinel:* | valkey-server:* | valkey-sentinel:*) ;;
*) exec "$@" ;;
esac

# Snapshots are private, unless the container was given a mask of its own.
[ "$(umask)" != 0022 ] || umask 0077
[ "$(id -u)" = 0 ] || exec "$@"

# As in the official image, the data follows the container's working directory.
data=$PWD
[ "$data" != / ] || data=/data
owner=$(stat -c %u "$data")
user=999
[ "$owner" != 65532 ] || user=65532
become="setpriv --reuid $user --regid $user --clear-groups"

if ! $become true 2>/dev/null; then
    # The capabilities were dropped, so files keep their owners.
    become="/usr/local/libexec/as-$user --reuid $user"
    if [ "$owner" = "$user" ] && $become true 2>/dev/null; then
        exec $become "$@"
    fi
    [ -w "$data" ] || echo "slotwise: $data belongs to user $owner; run with --user $owner" >&2
    exec "$@"
fi

# The doctor changes nothing. A read-only mount is no reason to stop: the server may not need it.
if [ "${2-}" != doctor ]; then
    find /data "$data" ! -user "$user" -exec chown -h "$user:$user" {} + || true
    if [ -f "${2-}" ]; then
        $become test -r "$2" || chown "$user" "$2" || true
        case " $* " in
        *-sentinel\ *)
            # A sentinel keeps its state in its file, which it replaces unless that is a mount.
            if ! grep -qF " $(realpath "$2") " /proc/self/mountinfo; then
                for path in "$2" "$(dirname "$2")"; do
                    $become test -w "$path" || chown "$user" "$path" || true
                done
            fi
            ;;
        esac
    fi
fi
exec $become "$@"
