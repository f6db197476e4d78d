-- TiDB and MySQL put a key in different partitions.
-- feed starts
CREATE DATABASE key_partitions; USE key_partitions;
CREATE TABLE t (s VARCHAR(20) PRIMARY KEY, v INT) PARTITION BY KEY (s) PARTITIONS 3;
-- write: key_partitions.t
-- write: key_partitions.t
-- write in each state: key_partitions.t
ALTER TABLE t TRUNCATE PARTITION p1;
-- compare
-- write in each state: key_partitions.t
ALTER TABLE t COALESCE PARTITION 1;
