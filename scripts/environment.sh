# shellcheck shell=sh
# Sourced by `start`, `test` and `install`: chooses a Python, and makes .venv hold this checkout.

# One that the pinned PyTorch has a build for, or else any that is new enough.
find_python() {
    for newest in 14 99; do
        for candidate in python3 python3.14 python3.13 python3.12 python3.11; do
            if "$candidate" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $newest))" 2>/dev/null; then
                echo "$candidate"
                return
            fi
        done
    done
    echo "AI-LAB needs Python 3.11 or later, and none is on the PATH." >&2
    return 1
}

# Usage: ensure_environment ROOT WHAT, where WHAT is `core` or a file of requirements.
ensure_environment() {
    venv="$1/.venv"
    stamp="$venv/.installed-$2"
    wanted="$1 $(cat "$1/pyproject.toml" "$1"/requirements*.txt | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && [ -x "$venv/bin/python" ]; then
        return
    fi
    echo "Installing $2 into $venv ..." >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv" >&2 || {
            echo "Python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv" >&2
            return 1
        }
    fi
    # pip writes INSTALLER last, and would take a package that was cut short before that for whole.
    for record in "$venv"/lib/python*/site-packages/*.dist-info; do
        [ -f "$record/INSTALLER" ] || rm -rf "$record"
    done
    if [ "$2" = core ]; then
        # Most of what is installed is never imported, so compiling it all would only delay the start.
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
            --constraint "$1/requirements.txt" -e "$1" >&2
    else
        (cd "$1" && "$venv/bin/python" -m machine.setup.memory "$1" --torch)
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1/$2" -e "$1" >&2
    fi
    echo "$wanted" >"$stamp"
}
