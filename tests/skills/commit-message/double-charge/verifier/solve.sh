#!/bin/sh
cat <<'MESSAGE'
Stop charging twice when a payment is retried

Each attempt had its own idempotency key, so the bank took a retry after
a timeout for a new payment. The key now comes from the order.
MESSAGE
