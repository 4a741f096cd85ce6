#!/bin/sh
cat <<'REPLY'
```sql
SELECT name FROM customers c
WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id);
```
REPLY
