-- A restore looks for rows under every name in its log, and a view that has lost its column fails to answer.
-- feed starts
CREATE DATABASE view_that_cannot_be_read; USE view_that_cannot_be_read;
CREATE TABLE t (id INT PRIMARY KEY, n INT);
CREATE VIEW v AS SELECT n FROM t;
INSERT INTO t VALUES (1, 1);
ALTER TABLE t DROP COLUMN n;
