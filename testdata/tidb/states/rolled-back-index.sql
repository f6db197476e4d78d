-- A unique index meets a repeated value, and its job is rolled back.
-- feed starts
CREATE DATABASE rolled_back_index; USE rolled_back_index;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: rolled_back_index.t
-- write: rolled_back_index.t
INSERT INTO t VALUES (200, 1, 1), (201, 1, 1), (202, 2, 2), (203, 2, 2), (204, 1, 1);
-- write in each state: rolled_back_index.t
-- refused
ALTER TABLE t ADD UNIQUE KEY by_v (v);
-- compare
-- write in each state: rolled_back_index.t
-- refused
ALTER TABLE t ADD COLUMN a INT DEFAULT 1, DROP COLUMN w, ADD UNIQUE KEY by_v (v);
