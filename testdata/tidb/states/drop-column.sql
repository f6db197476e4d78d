-- Clients stop writing a column long before its job is done.
-- feed starts
CREATE DATABASE drop_column; USE drop_column;
CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(10) NOT NULL, c INT DEFAULT 3, d INT NOT NULL, w INT, KEY (c));
-- write: drop_column.t
-- write: drop_column.t
-- write in each state: drop_column.t
ALTER TABLE t DROP COLUMN a;
-- compare
-- write in each state: drop_column.t
ALTER TABLE t DROP COLUMN b;
-- compare
-- write in each state: drop_column.t
ALTER TABLE t DROP COLUMN c, DROP COLUMN d;
