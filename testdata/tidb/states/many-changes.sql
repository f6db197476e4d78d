-- One statement adds, drops, rewrites and indexes.
-- feed starts
CREATE DATABASE many_changes; USE many_changes;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT, u BIGINT, x INT, KEY by_x (x));
-- write: many_changes.t
-- write: many_changes.t
-- write in each state: many_changes.t
ALTER TABLE t ADD COLUMN a INT DEFAULT 5, DROP COLUMN w, MODIFY v VARCHAR(12), ADD UNIQUE KEY by_u (u), DROP INDEX by_x;
-- compare
-- write in each state: many_changes.t
ALTER TABLE t DROP COLUMN x, RENAME COLUMN a TO b, DROP INDEX by_u, COMMENT 'changed';
