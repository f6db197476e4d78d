-- Rows from before the column keep its first default.
-- feed starts
CREATE DATABASE change_default; USE change_default;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: change_default.t
-- write: change_default.t
ALTER TABLE t ADD COLUMN a INT DEFAULT 1;
-- write in each state: change_default.t
ALTER TABLE t ALTER COLUMN a SET DEFAULT 2;
-- compare
-- write in each state: change_default.t
ALTER TABLE t ALTER COLUMN a DROP DEFAULT;
