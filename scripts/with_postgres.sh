#!/usr/bin/env bash
# Runs a command beside a PostgreSQL of its own, on which the tests then keep their data. Needs Debian's postgresql.
#
#   scripts/with_postgres.sh cargo test --profile quick --test end_to_end -- --test-threads 1 store::
set -euo pipefail
programs=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -1)
folder=$(mktemp -d)
port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
# PostgreSQL refuses to run as root.
owner=
if [ "$(id -u)" = 0 ]; then
    chown postgres "$folder"
    owner="runuser -u postgres --"
fi
export KINDRED_TEST_POSTGRES=postgres://kindred@127.0.0.1:$port
# Some tests run databases of their own, with this before a program's name.
export KINDRED_TEST_PG_PROGRAMS="env -C / $owner $programs/"
export KINDRED_TEST_PG_CTL="env -C / $owner $programs/pg_ctl --silent --wait -D $folder/data -l $folder/log"
trap '$KINDRED_TEST_PG_CTL stop --mode immediate || true; rm -rf "$folder"' EXIT
env -C / $owner "$programs/initdb" --no-sync --auth trust --username kindred --encoding UTF8 "$folder/data" > /dev/null
printf "port = %s\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n" "$port" >> "$folder/data/postgresql.conf"
$KINDRED_TEST_PG_CTL start
"$@"
