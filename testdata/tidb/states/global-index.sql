-- A unique index spans the partitions, which MySQL's cannot.
-- feed starts
CREATE DATABASE global_index; USE global_index;
CREATE TABLE t (id INT PRIMARY KEY, v BIGINT NOT NULL, w INT, UNIQUE KEY by_v (v) GLOBAL) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN (100));
-- write: global_index.t
-- write: global_index.t
-- write in each state: global_index.t
ALTER TABLE t TRUNCATE PARTITION p1;
-- compare
-- write in each state: global_index.t
ALTER TABLE t DROP PARTITION p0;
-- compare
-- write in each state: global_index.t
ALTER TABLE t DROP INDEX by_v;
-- compare
-- write in each state: global_index.t
ALTER TABLE t ADD UNIQUE KEY by_v (v) GLOBAL;
