#!/bin/sh
exec python3 -I "$VERIFIER/hidden.py" "$1"
