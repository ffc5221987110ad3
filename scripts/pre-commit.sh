#!/bin/sh
# Checks what is staged, not the working tree. Install with:
#   ln -s ../../scripts/pre-commit.sh .git/hooks/pre-commit
set -eu
root=$(git rev-parse --show-toplevel)
bin="${AILAB_TEST_VENV:-$root/.venv}/bin"
if [ ! -x "$bin/ruff" ]; then
    echo "pre-commit: run ./scripts/test once, to install the tools." >&2
    exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git checkout-index --all --prefix="$scratch/tree/"
git diff --cached --name-only --diff-filter=d -z -- '*.py' >"$scratch/python"
cd "$scratch/tree"
if [ -s "$scratch/python" ]; then
    xargs -0 "$bin/ruff" check --quiet --no-cache <"$scratch/python"
    xargs -0 "$bin/ruff" format --check --quiet --no-cache <"$scratch/python"
fi
AILAB_HOME="$scratch/home" PYTHONPATH=. "$bin/python" scripts/check_pages.py
