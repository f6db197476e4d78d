-- Clients see both columns before the job is done.
-- feed starts
CREATE DATABASE add_columns; USE add_columns;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: add_columns.t
-- write: add_columns.t
-- write in each state: add_columns.t
ALTER TABLE t ADD COLUMN a INT, ADD COLUMN b INT;
-- compare
-- write in each state: add_columns.t
ALTER TABLE t ADD COLUMN (c ENUM('x', 'y') NOT NULL, d BIT(9) DEFAULT b'101', e JSON);
