-- The table gets a new id.
-- feed starts
CREATE DATABASE truncate_table; USE truncate_table;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: truncate_table.t
-- write: truncate_table.t
-- write in each state: truncate_table.t
TRUNCATE TABLE t;
