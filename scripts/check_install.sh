#!/usr/bin/env bash
# Installs the committed tree from a git URL and from its packaged crates, and uses each binary elsewhere.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Shared with the checkout, so that dependencies are not built again.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}

# A packaged crate lacks the workspace's profiles.
sed -n '/^\[profile.quick\]/,$p' "$checkout/Cargo.toml" > "$scratch/profile.toml"
quick=(--profile quick --config "$scratch/profile.toml")
# Kindred's own crates are built twice here, so they are not optimised.
for crate in kindred kindred-proto kindred-feature-store kindred-models; do
    quick+=(--config "profile.quick.package.$crate.opt-level=0")
done

install_and_run() {
    local root=$scratch/$1
    shift
    cargo install --quiet --locked --root "$root" "${quick[@]}" "$@"
    printf 'user,item\nann,tea\nann,scones\nbob,tea\n' | "$root/bin/kindred" import events - --data "$root/data"
    "$root/bin/kindred" train shop --algorithm knn --data "$root/data"
    "$root/bin/kindred" recommend --user bob --data "$root/data" | grep scones
}

cd "$scratch"
git clone --quiet "$checkout" clone
# Installing replaces the checkout's own binary, which is put back afterwards.
built=$CARGO_TARGET_DIR/quick/kindred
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
