-- TiDB keeps the bytes of a BIT column's default after it is dropped.
-- feed starts
CREATE DATABASE dropped_bit_default; USE dropped_bit_default;
CREATE TABLE t (id INT PRIMARY KEY, b BIT(8) NOT NULL DEFAULT 5);
ALTER TABLE t ALTER COLUMN b DROP DEFAULT;
