-- TiDB lets an AUTO_INCREMENT column have a default, and neither shows nor uses it.
-- feed starts
CREATE DATABASE default_of_a_counter; USE default_of_a_counter;
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY);
ALTER TABLE t ALTER COLUMN id SET DEFAULT 46;
INSERT INTO t VALUES ();
