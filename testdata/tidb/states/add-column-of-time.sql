-- Older rows keep the time of the statement.
-- feed starts
CREATE DATABASE add_column_of_time; USE add_column_of_time;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: add_column_of_time.t
-- write: add_column_of_time.t
-- write in each state: add_column_of_time.t
ALTER TABLE t ADD COLUMN a TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3);
-- compare
-- write in each state: add_column_of_time.t
ALTER TABLE t ADD COLUMN b DATE DEFAULT (CURRENT_DATE), ADD COLUMN c DATETIME DEFAULT CURRENT_TIMESTAMP;
