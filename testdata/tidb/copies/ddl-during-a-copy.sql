-- Each table is changed at once after it has joined, which is before its copy has ended.
CREATE DATABASE during_copy; USE during_copy;
-- feed starts
USE during_copy;
CREATE TABLE outside_rows (id INT PRIMARY KEY, v INT, w FLOAT);
INSERT INTO outside_rows WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 99)
  SELECT n, n, n / 3 FROM up;
CREATE TABLE outside_a LIKE outside_rows; INSERT INTO outside_a SELECT * FROM outside_rows;
CREATE TABLE outside_b LIKE outside_rows; INSERT INTO outside_b SELECT * FROM outside_rows;
CREATE TABLE outside_c LIKE outside_rows; INSERT INTO outside_c SELECT * FROM outside_rows;
CREATE TABLE outside_d LIKE outside_rows; INSERT INTO outside_d SELECT * FROM outside_rows;
CREATE TABLE outside_e LIKE outside_rows; INSERT INTO outside_e SELECT * FROM outside_rows;
RENAME TABLE outside_a TO a, outside_b TO b, outside_c TO c, outside_d TO d, outside_e TO e;
ALTER TABLE a ADD COLUMN x INT DEFAULT 7;
TRUNCATE TABLE b;
INSERT INTO b VALUES (1, 2, 3);
DROP TABLE c;
ALTER TABLE d MODIFY w VARCHAR(20);
ALTER TABLE e PARTITION BY HASH (id) PARTITIONS 3;
RENAME TABLE a TO f;
-- write: during_copy.f during_copy.d during_copy.e
