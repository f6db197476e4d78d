-- A column is rewritten together with its unique index.
-- feed starts
CREATE DATABASE rewrite_indexed_column; USE rewrite_indexed_column;
CREATE TABLE t (id INT PRIMARY KEY, v BIGINT NOT NULL, w INT, UNIQUE KEY by_v (v));
-- write: rewrite_indexed_column.t
-- write: rewrite_indexed_column.t
-- write in each state: rewrite_indexed_column.t
ALTER TABLE t CHANGE v name VARCHAR(20) NOT NULL AFTER w;
