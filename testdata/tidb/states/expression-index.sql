-- An index on an expression has a hidden column.
-- feed starts
CREATE DATABASE expression_index; USE expression_index;
CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20));
-- write: expression_index.t
-- write: expression_index.t
-- write in each state: expression_index.t
ALTER TABLE t ADD INDEX by_lower ((LOWER(s)));
-- compare
-- write in each state: expression_index.t
ALTER TABLE t DROP INDEX by_lower;
