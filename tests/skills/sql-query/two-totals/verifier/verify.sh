#!/bin/sh
exec python3 -I "$VERIFIER/run_query.py"
