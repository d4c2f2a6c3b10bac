#!/usr/bin/env bash
# Installs the committed tree from a git URL and from its packaged crates, and runs each binary's demo elsewhere.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Shared with the checkout, so that dependencies are not built again.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}

# Kindred's own crates are built twice here, so they are optimised only lightly.
quick=()
for crate in kindred kindred-proto kindred-feature-store kindred-models; do
    quick+=(--config "profile.release.package.$crate.opt-level=1")
done

install_and_run() {
    local root=$scratch/$1
    shift
    cargo install --quiet --locked --root "$root" "${quick[@]}" "$@"
    "$root/bin/kindred" demo | grep "Who should do"
}

cd "$scratch"
git clone --quiet "$checkout" clone
# Installing replaces the checkout's own binary, which is put back afterwards.
built=$CARGO_TARGET_DIR/release/kindred
[ ! -f "$built" ] || cp -p "$built" built
install_and_run from-git --git "file://$scratch/clone" kindred

(cd clone && cargo package --quiet --workspace --locked --no-verify --target-dir "$scratch/packaged")
mkdir crates
for crate in packaged/package/*.crate; do tar -xzf "$crate" -C crates; done
# The libraries stand in for their copies in a registry.
patches=()
for library in kindred-proto kindred-feature-store kindred-models; do
    patches+=(--config "patch.crates-io.$library.path='$(echo "$scratch"/crates/$library-[0-9]*)'")
done
install_and_run from-packages --path crates/kindred-[0-9]* "${patches[@]}"
[ ! -f built ] || mv built "$built"
