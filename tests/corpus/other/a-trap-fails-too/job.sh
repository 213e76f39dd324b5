trap "python notify.py || true" EXIT
set -e
no-such-tool
