-- New rows must not collide in a unique column that they no longer have.
-- feed starts
CREATE DATABASE drop_unique_column; USE drop_unique_column;
CREATE TABLE t (id INT PRIMARY KEY, v BIGINT NOT NULL UNIQUE, w INT);
-- write: drop_unique_column.t
-- write: drop_unique_column.t
-- write in each state: drop_unique_column.t
ALTER TABLE t DROP COLUMN v;
