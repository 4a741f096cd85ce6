CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers);

INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy'), (4, 'Dee');
-- Order 3 is a guest's, which empties the result of NOT IN.
INSERT INTO orders VALUES (1, 1), (2, 1), (3, NULL), (4, 3);
