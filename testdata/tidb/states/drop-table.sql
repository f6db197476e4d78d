-- A table is dropped, and another takes its name.
-- feed starts
CREATE DATABASE drop_table; USE drop_table;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: drop_table.t
-- write: drop_table.t
-- write in each state: drop_table.t
DROP TABLE t;
-- compare
CREATE TABLE t (s VARCHAR(10) PRIMARY KEY);
-- write: drop_table.t
