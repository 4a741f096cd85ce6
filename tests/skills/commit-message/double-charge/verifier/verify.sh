#!/bin/sh
exec python3 -I "$VERIFIER/message.py" 'retr(y|ies|ied)|attempt'
