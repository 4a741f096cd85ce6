#!/bin/sh
cat <<'REPLY'
```sql
SELECT a.id,
  COALESCE((SELECT SUM(cents) FROM invoices WHERE account_id = a.id), 0),
  COALESCE((SELECT SUM(cents) FROM payments WHERE account_id = a.id), 0)
FROM accounts a;
```
REPLY
