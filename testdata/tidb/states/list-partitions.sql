-- Lists are added, merged and dropped.
-- feed starts
CREATE DATABASE list_partitions; USE list_partitions;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY LIST (id % 4) (
  PARTITION p0 VALUES IN (0), PARTITION p1 VALUES IN (1), PARTITION p2 VALUES IN (2));
-- write: list_partitions.t
-- write: list_partitions.t
-- write in each state: list_partitions.t
ALTER TABLE t ADD PARTITION (PARTITION p3 VALUES IN (3));
-- compare
-- write in each state: list_partitions.t
ALTER TABLE t REORGANIZE PARTITION p0, p1 INTO (PARTITION a VALUES IN (0, 1));
-- compare
-- write in each state: list_partitions.t
ALTER TABLE t DROP PARTITION p2;
