-- The source's cascades arrive as rows.
-- feed starts
CREATE DATABASE foreign_key; USE foreign_key;
CREATE TABLE u (id INT PRIMARY KEY, v INT);
INSERT INTO u WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 99) SELECT n, n FROM up;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: foreign_key.t
-- write: foreign_key.t
-- write in each state: foreign_key.t
ALTER TABLE t ADD CONSTRAINT owner FOREIGN KEY (v) REFERENCES u (id) ON DELETE CASCADE ON UPDATE SET NULL;
-- compare
DELETE FROM u WHERE id < 30; UPDATE u SET id = id + 100 WHERE id > 80;
-- write in each state: foreign_key.t
ALTER TABLE t DROP FOREIGN KEY owner;
