#!/bin/sh
exec python3 -I "$VERIFIER/findings.py" "$1/notes.py"
