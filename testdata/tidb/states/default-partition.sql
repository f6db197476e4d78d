-- MySQL has no default partition, so its table has none at all.
-- feed starts
CREATE DATABASE default_partition; USE default_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY LIST (id % 4) (
  PARTITION p0 VALUES IN (0), PARTITION p1 VALUES IN (1), PARTITION p2 VALUES IN (2));
-- write: default_partition.t
-- write: default_partition.t
-- write in each state: default_partition.t
ALTER TABLE t ADD PARTITION (PARTITION rest DEFAULT);
-- compare
-- write in each state: default_partition.t
ALTER TABLE t DROP PARTITION p0;
-- compare
-- write in each state: default_partition.t
ALTER TABLE t TRUNCATE PARTITION rest;
-- compare
-- write in each state: default_partition.t
ALTER TABLE t DROP PARTITION rest;
