-- Every row moves when the number of partitions changes.
-- feed starts
CREATE DATABASE hash_partitions; USE hash_partitions;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY HASH (id) PARTITIONS 2;
-- write: hash_partitions.t
-- write: hash_partitions.t
-- write in each state: hash_partitions.t
ALTER TABLE t ADD PARTITION PARTITIONS 2;
-- compare
-- write in each state: hash_partitions.t
ALTER TABLE t COALESCE PARTITION 1;
-- compare
-- write in each state: hash_partitions.t
ALTER TABLE t TRUNCATE PARTITION p1;
