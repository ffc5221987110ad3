# shellcheck shell=sh
# Sourced by `start` and `test`: makes .venv hold the pinned requirements, and this checkout.

find_python() {
    for candidate in python3 python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "AI-LAB needs Python 3.11 or later, and none is on the PATH." >&2
    return 1
}

# Usage: ensure_environment ROOT REQUIREMENTS_FILE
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
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1/$2" -e "$1" >&2
    echo "$wanted" >"$stamp"
}
