#!/bin/sh
cat <<'MESSAGE'
Take the timeout of fetch in seconds

The socket counts in seconds, so the conversion goes. The default is
still five seconds.

Breaking: callers that pass milliseconds must divide by 1000.
MESSAGE
