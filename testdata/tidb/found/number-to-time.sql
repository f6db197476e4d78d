-- A number becomes a time.
-- feed starts
CREATE DATABASE number_to_time; USE number_to_time;
CREATE TABLE t (id INT PRIMARY KEY, v TINYINT);
INSERT INTO t VALUES (1, 26), (2, NULL);
ALTER TABLE t MODIFY v TIME(4);
