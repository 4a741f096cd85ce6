#!/bin/sh
exec python3 -I "$VERIFIER/message.py" '\bseconds\b'
