-- The next partition takes over the range before the job is done.
-- feed starts
CREATE DATABASE drop_partition; USE drop_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: drop_partition.t
-- write: drop_partition.t
-- write in each state: drop_partition.t
ALTER TABLE t DROP PARTITION p0;
-- compare
-- write in each state: drop_partition.t
ALTER TABLE t DROP PARTITION p2;
