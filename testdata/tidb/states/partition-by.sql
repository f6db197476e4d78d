-- A table is partitioned, partitioned in another way, and made whole again.
-- feed starts
CREATE DATABASE partition_by; USE partition_by;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: partition_by.t
-- write: partition_by.t
-- write in each state: partition_by.t
ALTER TABLE t PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- compare
-- write in each state: partition_by.t
ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 3;
-- compare
-- write in each state: partition_by.t
ALTER TABLE t REMOVE PARTITIONING;
