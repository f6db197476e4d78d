-- Every partition gets a new id.
-- feed starts
CREATE DATABASE truncate_partitioned_table; USE truncate_partitioned_table;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: truncate_partitioned_table.t
-- write: truncate_partitioned_table.t
-- write in each state: truncate_partitioned_table.t
TRUNCATE TABLE t;
