-- A value does not fit the new type, and the job is rolled back.
-- feed starts
CREATE DATABASE rolled_back_rewrite; USE rolled_back_rewrite;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: rolled_back_rewrite.t
-- write: rolled_back_rewrite.t
INSERT INTO t VALUES (200, 1000, 1), (201, 1000, 1), (202, 1000, 1), (203, 1000, 1);
-- write in each state: rolled_back_rewrite.t
-- refused
ALTER TABLE t MODIFY v TINYINT;
