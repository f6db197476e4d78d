-- Rows go to a partition as soon as clients see it.
-- feed starts
CREATE DATABASE add_partition; USE add_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (50));
-- write: add_partition.t
-- write: add_partition.t
-- write in each state: add_partition.t
ALTER TABLE t ADD PARTITION (PARTITION p1 VALUES LESS THAN (80), PARTITION p2 VALUES LESS THAN MAXVALUE);
