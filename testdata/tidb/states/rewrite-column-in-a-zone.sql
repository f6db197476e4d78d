-- The session's zone decides which instant a DATETIME becomes.
-- feed starts
CREATE DATABASE rewrite_column_in_a_zone; USE rewrite_column_in_a_zone;
CREATE TABLE t (id INT PRIMARY KEY, at DATETIME);
SET time_zone = '+08:00';
-- write: rewrite_column_in_a_zone.t
-- write: rewrite_column_in_a_zone.t
-- write in each state: rewrite_column_in_a_zone.t
ALTER TABLE t MODIFY at TIMESTAMP NULL;
-- compare
-- write in each state: rewrite_column_in_a_zone.t
ALTER TABLE t MODIFY at VARCHAR(30);
