-- Generated columns come, change and go.
-- feed starts
CREATE DATABASE generated_columns; USE generated_columns;
CREATE TABLE t (id INT PRIMARY KEY, v INT, s INT AS (v * 2) STORED, at TIMESTAMP NULL, day DATE AS (DATE(at)) STORED);
@writer SET time_zone = '+09:00';
-- write: generated_columns.t
-- write: generated_columns.t
-- write in each state: generated_columns.t
ALTER TABLE t ADD COLUMN g INT AS (v + 1) VIRTUAL;
-- compare
-- write in each state: generated_columns.t
ALTER TABLE t MODIFY g INT AS (v + 2) VIRTUAL;
-- compare
-- write in each state: generated_columns.t
ALTER TABLE t DROP COLUMN s;
-- compare
-- write in each state: generated_columns.t
ALTER TABLE t DROP COLUMN g;
