-- A check that only compares TIMESTAMP columns means the same in every time zone, so the target has it.
-- feed starts
CREATE DATABASE check_between_timestamps; USE check_between_timestamps;
CREATE TABLE t (id INT PRIMARY KEY, since TIMESTAMP NULL, ends TIMESTAMP NULL, CHECK (since IS NOT NULL), CHECK (ends > since));
SET time_zone = '+08:00';
INSERT INTO t VALUES (1, '2024-01-01 01:00:00', '2024-01-01 09:00:00');
