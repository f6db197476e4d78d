-- Rows may go to the new partition before the job is done.
-- feed starts
CREATE DATABASE truncate_partition; USE truncate_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: truncate_partition.t
-- write: truncate_partition.t
-- write in each state: truncate_partition.t
ALTER TABLE t TRUNCATE PARTITION p1;
-- compare
-- write in each state: truncate_partition.t
ALTER TABLE t TRUNCATE PARTITION p0, p2;
