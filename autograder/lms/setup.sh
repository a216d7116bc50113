#!/usr/bin/env bash
# Gradescope runs this once, to build the image in which submissions are graded.
set -euo pipefail
root="${AUTOGRADER_ROOT:-/autograder}"

for python in python3.12 python3.11 python3; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
        "$python" -m venv --clear "$root/venv" >/dev/null 2>&1; then
        exec "$root/venv/bin/python" -m pip install "$root/source/package"
    fi
done

# The image has no Python 3.11 or later that can make a virtual environment, so uv fetches one.
apt-get update
apt-get install -y python3-pip
python3 -m pip install --target "$root/uv" uv
export UV_PYTHON_INSTALL_DIR="$root/python"
rm -rf "$root/venv"
"$root/uv/bin/uv" venv --python 3.12 "$root/venv"
"$root/uv/bin/uv" pip install --compile-bytecode --python "$root/venv" "$root/source/package"
