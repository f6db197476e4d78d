-- The copies of rows get new hidden ids. A write before the copying makes some releases of TiDB roll the job back,
-- so the second statement may be refused.
-- lenient
-- feed starts
CREATE DATABASE reorganize_by_row_id; USE reorganize_by_row_id;
CREATE TABLE t (id INT, v INT, PRIMARY KEY (id) NONCLUSTERED) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: reorganize_by_row_id.t
-- write: reorganize_by_row_id.t
-- hold: reorganize_by_row_id.t
ALTER TABLE t REORGANIZE PARTITION p1, p2 INTO (PARTITION a VALUES LESS THAN MAXVALUE);
-- next state
-- next state
-- next state
-- write: reorganize_by_row_id.t
-- next state
-- write: reorganize_by_row_id.t
-- release
-- compare
-- write in each state: reorganize_by_row_id.t
ALTER TABLE t REORGANIZE PARTITION p0, a INTO (PARTITION b VALUES LESS THAN MAXVALUE);
