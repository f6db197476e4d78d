-- Tables change their names, swap them, and move to another database.
-- feed starts
CREATE DATABASE rename_table; USE rename_table;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
CREATE TABLE u (id INT PRIMARY KEY, s VARCHAR(10));
CREATE DATABASE rename_table_too;
-- write: rename_table.t rename_table.u
-- write: rename_table.t rename_table.u
-- write in each state: rename_table.t rename_table.u rename_table_too.t
RENAME TABLE t TO x, u TO t, x TO u;
-- compare
-- write in each state: rename_table.t rename_table.u rename_table_too.t
ALTER TABLE t RENAME TO rename_table_too.t;
