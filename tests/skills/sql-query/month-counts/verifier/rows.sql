CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE logins (
  id INTEGER PRIMARY KEY,
  user_id INTEGER NOT NULL,
  at TEXT NOT NULL -- as in '2025-01-15 08:30:00'
);

-- Two users share a name, one logged in only in other months, and one never did.
INSERT INTO users VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Ada'), (4, 'Cy');
INSERT INTO logins VALUES
  (1, 1, '2025-03-01 00:00:00'), (2, 1, '2025-03-31 23:59:59'), (3, 1, '2025-04-01 00:00:00'),
  (4, 2, '2025-02-28 23:59:59'), (5, 2, '2024-03-10 12:00:00'), (6, 3, '2025-03-15 09:00:00');
