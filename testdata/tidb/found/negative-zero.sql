-- A number that rounds to zero keeps its sign.
-- feed starts
CREATE DATABASE negative_zero; USE negative_zero;
CREATE TABLE t (id INT PRIMARY KEY, f FLOAT(7,2));
INSERT INTO t VALUES (1, -1e-30);
