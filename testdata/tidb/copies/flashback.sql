-- A database comes back with its tables and views, and a truncated table under another name.
CREATE DATABASE flashback_a; CREATE DATABASE flashback_b; USE flashback_a;
CREATE TABLE t (id INT PRIMARY KEY, v INT);
CREATE TABLE keyless (v INT);
CREATE VIEW large AS SELECT id FROM t WHERE v > 1;
CREATE TABLE flashback_b.t (id INT PRIMARY KEY, v INT);
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO keyless VALUES (1), (1), (2);
INSERT INTO flashback_b.t VALUES (1, 1), (2, 2);
-- feed starts
DROP DATABASE flashback_a;
FLASHBACK DATABASE flashback_a;
INSERT INTO flashback_a.t VALUES (3, 3);
DELETE FROM flashback_a.keyless WHERE v = 1 LIMIT 1;
-- compare
USE flashback_b;
TRUNCATE TABLE t;
INSERT INTO t VALUES (7, 7);
FLASHBACK TABLE t TO earlier;
UPDATE earlier SET v = 5 WHERE id = 1;
