-- Rows are written to the old partitions and to the new.
-- feed starts
CREATE DATABASE reorganize_partition; USE reorganize_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: reorganize_partition.t
-- write: reorganize_partition.t
-- write in each state: reorganize_partition.t
ALTER TABLE t REORGANIZE PARTITION p0, p1 INTO (PARTITION a VALUES LESS THAN (20), PARTITION b VALUES LESS THAN (60));
