# Sourced by the other scripts. `set_up [extra]` leaves $venv holding the project at the pinned versions.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

find_python() {
    local candidate
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.{14,13,12,11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or newer is needed. Install it, or set PYTHON to its path." >&2
    return 1
}

set_up() {
    local extra=${1:-} python wanted
    # The path counts too: an editable install points at the folder that it was made from.
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    local stamp=$venv/installed${extra:+-$extra}
    if [[ -x $venv/bin/python && -f $stamp && $(<"$stamp") == "$wanted" ]]; then
        return
    fi
    if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    echo "Installing dependencies into $venv" >&2
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt --editable ".${extra:+[$extra]}" >&2)
    rm -f "$venv"/installed*
    echo "$wanted" | tee "$venv/installed" >"$stamp"
}
