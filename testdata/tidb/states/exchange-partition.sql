-- A table and a partition swap their rows.
-- feed starts
CREATE DATABASE exchange_partition; USE exchange_partition;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
CREATE TABLE u (id INT PRIMARY KEY, v INT, w INT);
-- write: exchange_partition.t exchange_partition.u
-- write: exchange_partition.t exchange_partition.u
DELETE FROM u WHERE id >= 30;
-- write in each state: exchange_partition.t exchange_partition.u
ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE u;
