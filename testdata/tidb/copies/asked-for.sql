-- A rule brings in a table, and others are copied again because the user asks for it.
CREATE DATABASE asked_for; USE asked_for;
CREATE TABLE t (id INT PRIMARY KEY, v INT);
CREATE TABLE keyless (v INT);
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO keyless VALUES (1), (1), (2);
-- feed starts
USE asked_for;
CREATE TABLE outside_late (id INT PRIMARY KEY, v INT) PARTITION BY HASH (id) PARTITIONS 3;
INSERT INTO outside_late VALUES (1, 1), (2, 2), (3, 3), (4, 4);
-- compare
UPDATE outside_late SET v = 10 WHERE id = 1;
-- add rule: asked_for.outside_late
DELETE FROM outside_late WHERE id = 2;
INSERT INTO t VALUES (3, 3);
-- compare
INSERT INTO keyless VALUES (2);
-- resync: asked_for.keyless
INSERT INTO keyless VALUES (2);
-- resync: asked_for.t
-- kill
UPDATE t SET v = v + 1;
