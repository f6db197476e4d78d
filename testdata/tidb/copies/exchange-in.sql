-- A partition swaps its rows with a table outside the rules, and a table with such a table's partition.
CREATE DATABASE exchange_in; USE exchange_in;
CREATE TABLE parts (id INT PRIMARY KEY, v INT) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20));
CREATE TABLE plain (id INT PRIMARY KEY, v INT);
INSERT INTO parts VALUES (1, 1), (2, 2), (11, 11);
INSERT INTO plain VALUES (5, 5);
-- feed starts
USE exchange_in;
CREATE TABLE outside_plain LIKE plain;
INSERT INTO outside_plain VALUES (2, 20), (3, 30);
ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE outside_plain;
INSERT INTO parts VALUES (4, 4), (12, 12);
INSERT INTO outside_plain VALUES (9, 9);
-- compare
CREATE TABLE outside_parts LIKE parts;
INSERT INTO outside_parts VALUES (6, 6), (7, 7), (16, 16);
ALTER TABLE outside_parts EXCHANGE PARTITION p0 WITH TABLE plain;
-- kill
UPDATE plain SET v = 60 WHERE id = 6;
