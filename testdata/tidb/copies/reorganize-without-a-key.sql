-- TiDB doubles the rows that are written before it has moved the others, since no key forbids it.
-- feed starts
CREATE DATABASE reorganize_keyless; USE reorganize_keyless;
CREATE TABLE t (id INT NOT NULL, v INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN MAXVALUE);
INSERT INTO t VALUES (1, 1), (1, 1), (20, 2), (70, 3);
-- write in each state: reorganize_keyless.t
ALTER TABLE t REORGANIZE PARTITION p1, p2 INTO (PARTITION a VALUES LESS THAN (40), PARTITION b VALUES LESS THAN MAXVALUE);
-- compare
-- write in each state: reorganize_keyless.t
ALTER TABLE t REMOVE PARTITIONING;
