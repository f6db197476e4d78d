-- One column at a time is added.
-- feed starts
CREATE DATABASE add_column; USE add_column;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: add_column.t
-- write: add_column.t
-- write in each state: add_column.t
ALTER TABLE t ADD COLUMN a INT;
-- compare
-- write in each state: add_column.t
ALTER TABLE t ADD COLUMN b VARCHAR(10) NOT NULL DEFAULT 'x' FIRST;
-- compare
-- write in each state: add_column.t
ALTER TABLE t ADD COLUMN c DECIMAL(6,2) NOT NULL AFTER v;
