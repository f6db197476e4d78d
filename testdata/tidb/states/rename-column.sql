-- Columns change their names, and then swap them.
-- feed starts
CREATE DATABASE rename_column; USE rename_column;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: rename_column.t
-- write: rename_column.t
-- write in each state: rename_column.t
ALTER TABLE t RENAME COLUMN v TO x;
-- compare
-- write in each state: rename_column.t
ALTER TABLE t CHANGE w v INT;
-- compare
-- write in each state: rename_column.t
ALTER TABLE t CHANGE id ID INT NOT NULL;
