#!/usr/bin/env bash
# The checks on real data that take too long for .ci/run: the shop's walk-through, and every floor on three seeds.
# Run .ci/run first, for its Python.
#
#   scripts/check_slow.sh TASKS_FOLDER
set -euo pipefail
tasks=$(realpath "$1")
cd "$(dirname "$0")/.."
cargo test --profile quick -- --ignored the_shop_walk_through
.venv/bin/python scripts/quality.py target/quick/kindred "$tasks"
