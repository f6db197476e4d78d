-- These changes of type leave the rows as they are.
-- feed starts
CREATE DATABASE widen_column; USE widen_column;
CREATE TABLE t (id INT PRIMARY KEY, v TINYINT, s VARCHAR(8), e ENUM('x', 'y'));
-- write: widen_column.t
-- write: widen_column.t
-- write in each state: widen_column.t
ALTER TABLE t MODIFY v BIGINT;
-- compare
-- write in each state: widen_column.t
ALTER TABLE t MODIFY s VARCHAR(40) FIRST;
-- compare
-- write in each state: widen_column.t
ALTER TABLE t MODIFY e ENUM('x', 'y', 'z');
