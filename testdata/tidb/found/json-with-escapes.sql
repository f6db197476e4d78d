-- TiDB makes no JSON of a hex literal, which is how text with a backslash travels.
-- feed starts
CREATE DATABASE json_with_escapes; USE json_with_escapes;
CREATE TABLE t (id INT PRIMARY KEY, j JSON);
INSERT INTO t VALUES (1, JSON_OBJECT('k', 'a\\b"c'));
