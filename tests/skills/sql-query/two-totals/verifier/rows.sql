CREATE TABLE accounts (id INTEGER PRIMARY KEY);
CREATE TABLE invoices (id INTEGER PRIMARY KEY, account_id INTEGER NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE payments (id INTEGER PRIMARY KEY, account_id INTEGER NOT NULL, cents INTEGER NOT NULL);

INSERT INTO accounts VALUES (1), (2), (3), (4);
-- Account 1 has several of each, which a double join multiplies, and equal amounts, which DISTINCT drops.
INSERT INTO invoices VALUES (1, 1, 500), (2, 1, 500), (3, 1, 250), (4, 2, 900);
INSERT INTO payments VALUES (1, 1, 300), (2, 1, 300), (3, 4, 70);
