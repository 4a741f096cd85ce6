#!/bin/sh
cat <<'REPLY'
```sql
SELECT u.name, COUNT(l.id) FROM users u
LEFT JOIN logins l ON l.user_id = u.id AND l.at >= '2025-03-01' AND l.at < '2025-04-01'
GROUP BY u.id;
```
REPLY
