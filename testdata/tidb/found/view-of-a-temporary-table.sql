-- MySQL has no such table, so it can have no view of it.
-- feed starts
CREATE DATABASE view_of_a_temporary_table; USE view_of_a_temporary_table;
CREATE GLOBAL TEMPORARY TABLE basket (id INT PRIMARY KEY) ON COMMIT DELETE ROWS;
CREATE VIEW v AS SELECT COUNT(id) AS n FROM basket;
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
