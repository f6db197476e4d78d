-- No target can tell which rows such a partition has, so the table is copied again.
-- feed starts
CREATE DATABASE odd_key; USE odd_key;
CREATE TABLE t (k DECIMAL(5,1) NOT NULL, v INT, PRIMARY KEY (k)) PARTITION BY KEY (k) PARTITIONS 2;
INSERT INTO t VALUES (1, 1), (2.5, 2), (3, 3), (4.5, 4), (5, 5), (6.1, 6), (7.2, 7), (8.3, 8);
ALTER TABLE t TRUNCATE PARTITION p1;
INSERT IGNORE INTO t VALUES (1, 0), (2.5, 0), (3, 0);
