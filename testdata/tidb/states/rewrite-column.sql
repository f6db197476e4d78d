-- These changes of type rewrite every row.
-- feed starts
CREATE DATABASE rewrite_column; USE rewrite_column;
CREATE TABLE t (id INT PRIMARY KEY, v INT, d DECIMAL(8,3), at DATETIME(6), e ENUM('x', 'y'));
-- write: rewrite_column.t
-- write: rewrite_column.t
-- write in each state: rewrite_column.t
ALTER TABLE t MODIFY v VARCHAR(12);
-- compare
-- write in each state: rewrite_column.t
ALTER TABLE t MODIFY d DECIMAL(6,1);
-- compare
-- write in each state: rewrite_column.t
ALTER TABLE t MODIFY at DATETIME;
-- compare
-- write in each state: rewrite_column.t
ALTER TABLE t MODIFY e ENUM('y', 'x', 'z');
