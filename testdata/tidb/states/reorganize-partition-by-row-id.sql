-- The same, where rows are stored under hidden ids.
-- feed starts
CREATE DATABASE reorganize_partition_by_row_id; USE reorganize_partition_by_row_id;
CREATE TABLE t (id INT, v INT, PRIMARY KEY (id) NONCLUSTERED) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: reorganize_partition_by_row_id.t
-- write: reorganize_partition_by_row_id.t
-- write in each state: reorganize_partition_by_row_id.t
ALTER TABLE t REORGANIZE PARTITION p1, p2 INTO (PARTITION a VALUES LESS THAN MAXVALUE);
