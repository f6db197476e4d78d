-- TiDB passes over a line break before a number, and MySQL does not.
-- feed starts
CREATE DATABASE text_to_number; USE text_to_number;
CREATE TABLE t (id INT PRIMARY KEY, s TINYTEXT);
INSERT INTO t VALUES (1, '\n26');
ALTER TABLE t MODIFY s BIGINT;
