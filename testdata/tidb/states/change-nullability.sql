-- A column stops taking NULL, and takes it again.
-- feed starts
CREATE DATABASE change_nullability; USE change_nullability;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: change_nullability.t
-- write: change_nullability.t
UPDATE t SET v = 0 WHERE v IS NULL;
-- write in each state: change_nullability.t
ALTER TABLE t MODIFY v INT NOT NULL;
-- compare
-- write in each state: change_nullability.t
ALTER TABLE t MODIFY v INT NULL;
