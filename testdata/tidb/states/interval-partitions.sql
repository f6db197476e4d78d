-- TiDB spells out the partitions of an interval itself.
-- feed starts
CREATE DATABASE interval_partitions; USE interval_partitions;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT)
  PARTITION BY RANGE (id) INTERVAL (20) FIRST PARTITION LESS THAN (20) LAST PARTITION LESS THAN (60);
-- write: interval_partitions.t
-- write: interval_partitions.t
-- write in each state: interval_partitions.t
ALTER TABLE t LAST PARTITION LESS THAN (100);
-- compare
-- write in each state: interval_partitions.t
ALTER TABLE t FIRST PARTITION LESS THAN (40);
