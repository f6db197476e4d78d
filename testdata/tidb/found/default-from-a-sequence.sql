-- TiDB takes a sequence as a default only in brackets here.
-- feed starts
CREATE DATABASE default_from_a_sequence; USE default_from_a_sequence;
CREATE SEQUENCE s;
CREATE TABLE t (id INT PRIMARY KEY, n INT);
ALTER TABLE t ALTER COLUMN n SET DEFAULT (NEXT VALUE FOR s);
INSERT INTO t (id) VALUES (1);
